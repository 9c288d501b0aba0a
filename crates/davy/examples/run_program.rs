//! Runs an exported model with no Python, on inputs that are all ones. Ragged ones get even lengths.
//!
//!     cargo run --example run_program tests/fixtures/program-v1.davy 3

use std::process::ExitCode;

use davy::prelude::*;
use davy::{Options, Program};

/// Offsets that share `total` items among `sequences`.
fn even_offsets(sequences: i64, total: i64) -> davy::Result<Tensor> {
    Tensor::arange(sequences + 1)?.mul(total)?.floor_divide(sequences.max(1))
}

fn run(path: &str, dynamic_size: i64) -> davy::Result<()> {
    let program = Program::load(path)?;
    let mut inputs = Vec::new();
    let size = |size: &Dim| size.get().unwrap_or(dynamic_size);
    let count = |name: String, more: i64| {
        let input = program.inputs().find(|input| input.name == name)?;
        Some(size(&(input.shape.first()? - more)))
    };
    for input in program.inputs() {
        println!("input {}: {}{:?}", input.name, input.dtype, input.shape);
        // A ragged argument `x` is `x.values`, `x.offsets[0]` and so on.
        let offsets = input.name.strip_suffix(']').and_then(|name| {
            let (stem, level) = name.rsplit_once(".offsets[")?;
            let below = format!("{stem}.offsets[{}]", level.parse::<u64>().ok()?.checked_add(1)?);
            let total = count(below, 1).or_else(|| count(format!("{stem}.values"), 0))?;
            Some(even_offsets(count(input.name.into(), 1)?, total))
        });
        let shape: Vec<Dim> = input.shape.iter().map(|dim| size(dim).into()).collect();
        let ones = || Tensor::ones_with(&shape, Options::new(input.dtype, Device::Cpu));
        inputs.push(offsets.unwrap_or_else(ones)?);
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
        (arguments.next(), arguments.next().map_or(Ok(2), |size| size.parse::<u32>()))
    else {
        eprintln!("usage: run_program FILE [SIZE OF EACH DYNAMIC DIMENSION]");
        return ExitCode::from(2);
    };
    run(&path, dynamic_size.into()).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
