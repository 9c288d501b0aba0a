//! Runs an exported model with no Python, on inputs that are all ones.
//!
//!     cargo run --example run_program tests/fixtures/program-v1.davy 3

use std::process::ExitCode;

use davy::prelude::*;
use davy::{Options, Program};

fn run(path: &str, dynamic_size: usize) -> davy::Result<()> {
    let program = Program::load(path)?;
    let mut inputs = Vec::new();
    for input in program.inputs() {
        println!("input {}: {}{:?}", input.name, input.dtype, input.shape);
        let size = |size: &Dim| size.get().map_or(Dim::from(dynamic_size), Dim::from);
        let shape: Vec<Dim> = input.shape.iter().map(size).collect();
        inputs.push(Tensor::ones_with(&shape, Options::new(input.dtype, Device::Cpu))?);
    }
    for output in program.run(&inputs)? {
        let values = output.to_vec::<f32>()?;
        println!(
            "output {}{:?}, starting {:?}",
            output.dtype(),
            output.shape(),
            &values[..values.len().min(6)]
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (Some(path), Ok(dynamic_size)) =
        (arguments.next(), arguments.next().map_or(Ok(2), |size| size.parse()))
    else {
        eprintln!("usage: run_program FILE [SIZE OF EACH DYNAMIC DIMENSION]");
        return ExitCode::from(2);
    };
    run(&path, dynamic_size).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
