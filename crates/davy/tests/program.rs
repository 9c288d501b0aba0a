//! A file that Python exported, run with no Python.

use davy::prelude::*;
use davy::{ErrorKind, Program};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/program-v1.davy");

/// What `Fixture` in `tests/test_program_files.py` computes for one row.
fn scores(row: &[f32]) -> [f32; 2] {
    let hidden = |unit: usize| {
        let products = row.iter().enumerate().map(|(at, x)| x * ((3 * unit + at) as f32 - 2.0));
        (products.sum::<f32>() + 0.5).max(0.0)
    };
    [hidden(0) * 2.0, hidden(1) * 3.0]
}

#[test]
fn a_file_of_version_1_runs_at_any_size() -> davy::Result<()> {
    let program = Program::load(FIXTURE)?;
    let input = program.inputs().next().unwrap();
    assert_eq!(
        (input.name, input.dtype, input.shape[0].get(), input.shape[1].get()),
        ("x", DType::Float32, None, Some(3))
    );
    for rows in [0usize, 1, 4] {
        let x: Vec<f32> = (0..3 * rows).map(|at| at as f32 - 4.0).collect();
        let outputs = program.run(&[Tensor::from_slice(&x, shape![rows, 3])?])?;
        let wanted: Vec<f32> = x.chunks(3).flat_map(scores).collect();
        assert_eq!(outputs[0].to_vec::<f32>()?, wanted);
        assert_eq!(
            outputs[1].to_vec::<f32>()?,
            Vec::from_iter(wanted.into_iter().filter(|&score| score > 0.0))
        );
    }
    Ok(())
}

#[test]
fn a_missing_or_damaged_file_is_an_error() {
    let missing = Program::load("no-such-program.davy").err().unwrap();
    assert_eq!(missing.kind(), ErrorKind::Io);
    assert!(missing.to_string().contains("no-such-program.davy"));
    let bytes = std::fs::read(FIXTURE).unwrap();
    assert!(Program::from_bytes(&bytes).is_ok());
    assert_eq!(Program::from_bytes(&bytes[..bytes.len() - 1]).err().unwrap().kind(), ErrorKind::Value);
}
