//! Ragged tensors through the public API.

use davy::prelude::*;
use davy::{ErrorKind, Ragged, Result, SequencePool};

fn vector(items: &[i64]) -> Result<Tensor> {
    Tensor::from_slice(items, shape![items.len()])
}

#[test]
fn sequences_are_pooled_and_differentiated() -> Result<()> {
    let values = Tensor::from_slice(&[1.0f32, 2.0, 3.0], shape![3])?.requires_grad_(true)?;
    let batch = Ragged::from_lengths(&values, &[vector(&[2, 0, 1])?])?;
    let firsts = batch.map(|rows| rows.square())?.reverse()?.pool(SequencePool::First, -1)?;
    firsts.sum()?.backward()?;
    assert_eq!(firsts.to_vec::<f32>()?, [4.0, -1.0, 9.0]);
    assert_eq!(values.grad().unwrap().to_vec::<f32>()?, [0.0, 4.0, 6.0]);
    assert_eq!(batch.slice(-1, i64::MAX, None)?.pad(0, None)?.to_vec::<f32>()?, [2.0, 0.0, 3.0]);
    Ok(())
}

#[test]
fn offsets_are_checked() -> Result<()> {
    let error = Ragged::new(&vector(&[7, 8, 9])?, &[vector(&[0, 2])?]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Value);
    assert_eq!(error.to_string(), "Ragged: offsets must end at 3, the number of rows, not 2");
    Ok(())
}
