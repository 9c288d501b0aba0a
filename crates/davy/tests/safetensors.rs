use std::collections::BTreeMap;
use std::path::Path;

use davy::prelude::*;
use davy::{ErrorKind, Result, safetensors};

#[test]
fn tensors_and_metadata_survive_a_file() -> Result<()> {
    let weight = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], shape![2, 3])?;
    let (turned, steps) = (weight.t()?, Tensor::from_slice(&[7i64], shape![])?);
    let metadata = BTreeMap::from([("epoch".to_owned(), "3".to_owned())]);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("weights.safetensors");
    safetensors::save_file([("turned", &turned), ("steps", &steps)], &path, &metadata)?;

    let refused = safetensors::save_file([("twice", &weight), ("twice", &steps)], &path, &metadata);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Value);

    let loaded = safetensors::load_file(&path)?;
    assert_eq!(loaded["turned"].shape(), turned.shape());
    assert_eq!(loaded["turned"].to_vec::<f32>()?, turned.to_vec::<f32>()?);
    assert_eq!((loaded["steps"].dtype(), loaded["steps"].to_vec::<i64>()?), (DType::Int64, vec![7]));
    assert_eq!(safetensors::load_metadata(&path)?, metadata);
    assert_eq!(safetensors::save(&loaded, &metadata)?, std::fs::read(&path)?);
    Ok(())
}

#[test]
fn every_truncation_is_an_error() -> Result<()> {
    let bytes = safetensors::save([("ones", &Tensor::ones(shape![4])?)], &BTreeMap::new())?;
    for end in 1..bytes.len() {
        assert!(safetensors::load(&bytes[..end]).unwrap_err().to_string().contains("truncated"));
    }
    Ok(())
}
