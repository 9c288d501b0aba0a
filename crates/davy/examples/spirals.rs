//! Trains a small network to tell three interleaved spirals apart.
//!
//!     cargo run --release --example spirals

use davy::nn::{Linear, Sequential};
use davy::optim::AdamW;
use davy::prelude::*;

const ARMS: i64 = 3;

/// Noisy points, and the arm that each lies on.
fn spirals(count: i64) -> davy::Result<(Tensor, Tensor)> {
    let arms = Tensor::arange(count)?.remainder(ARMS)?;
    let radius = Tensor::rand(shape![count])?.mul(0.9)?.add(0.1)?;
    let noise = Tensor::randn(shape![count])?.mul(0.2)?;
    let angle = arms.mul(std::f64::consts::TAU / ARMS as f64)?.add(&radius.mul(5)?)?.add(&noise)?;
    Ok((Tensor::stack_with(&[radius.mul(&angle.cos()?)?, radius.mul(&angle.sin()?)?], 1)?, arms))
}

fn main() -> davy::Result<()> {
    davy::manual_seed(0);
    let model = Sequential::new()
        .then(Linear::new(2, 64)?)
        .then(Tensor::relu)
        .then(Linear::new(64, 64)?)
        .then(Tensor::relu)
        .then(Linear::new(64, ARMS as usize)?);
    let mut optimizer = AdamW::new(model.parameters(), 0.01);

    for step in 0..=300 {
        let (points, arms) = spirals(128)?;
        let loss = model.forward(&points)?.cross_entropy(&arms)?;
        optimizer.zero_grad()?;
        loss.backward()?;
        optimizer.step()?;
        if step % 50 == 0 {
            println!("step {step:3}  loss {:.4}", loss.item()?.to::<f32>());
        }
    }

    let (points, arms) = spirals(3000)?;
    let guesses = davy::no_grad(|| model.forward(&points))?.argmax_with(Some(1), false)?;
    let accuracy = guesses.eq(&arms)?.to_dtype(DType::Float32)?.mean()?;
    println!("test accuracy {:.2}", accuracy.item()?.to::<f32>());
    Ok(())
}
