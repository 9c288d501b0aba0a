use davy::nn::{Conv2d, Embedding, Linear, Sequential};
use davy::optim::{AdamW, Sgd};
use davy::prelude::*;
use davy::{ErrorKind, Index, Result};

fn learns_eight_labels_by_heart<O: Optimizer>(optimizer: impl Fn(Vec<Tensor>) -> O) -> Result<()> {
    let model = Sequential::new()
        .then(Embedding::new(8, 16)?)
        .then(|x: &Tensor| x.view(shape![-1, 1, 4, 4]))
        .then(Conv2d::new(1, 8, 3)?)
        .then(Tensor::tanh)
        .then(|x: &Tensor| x.flatten_with(1, -1))
        .then(Linear::new(32, 8)?);
    let (mut optimizer, labels) = (optimizer(model.parameters()), Tensor::arange(8)?);
    for _ in 0..200 {
        optimizer.zero_grad()?;
        model.forward(&labels)?.cross_entropy(&labels)?.backward()?;
        optimizer.step()?;
    }
    assert!(model.forward(&labels)?.cross_entropy(&labels)?.item()?.to::<f32>() < 0.05);
    Ok(())
}

#[test]
fn both_optimisers_train_every_layer() -> Result<()> {
    davy::manual_seed(0);
    learns_eight_labels_by_heart(|parameters| AdamW::new(parameters, 0.01))?;
    learns_eight_labels_by_heart(|parameters| {
        let mut sgd = Sgd::new(parameters, 0.1);
        sgd.momentum = 0.9;
        sgd
    })
}

#[test]
fn an_error_names_the_op_and_the_values() -> Result<()> {
    let error = Tensor::ones(shape![2, 3])?.get(&[Index::Ellipsis, Index::At(7.into())]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    assert_eq!(error.to_string(), "index: index 7 is out of bounds for dimension 1 with size 3");
    Ok(())
}
