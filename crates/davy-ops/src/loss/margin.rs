//! Losses that want pairs ordered, or apart, by a margin.

use davy_core::prelude::*;

use super::Reduction;
use crate::*;

fn check_same_rank(tensors: [&Tensor; 3]) -> Result<()> {
    let [first, second, third] = tensors.map(Tensor::shape);
    ensure!(
        first.len() == second.len() && first.len() == third.len(),
        Runtime,
        "all three tensors need the same number of dimensions, but have the shapes {first:?}, {second:?} and {third:?}"
    );
    Ok(())
}

#[ops]
impl MarginLosses for Tensor {
    /// `max(0, margin - target * (input1 - input2))`, for targets of 1 or -1.
    #[op(functional)]
    fn margin_ranking_loss(
        input1: &Tensor,
        input2: &Tensor,
        target: &Tensor,
        #[default(0.0)] margin: f64,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        check_same_rank([input1, input2, target])?;
        reduction.of(input2.sub(input1)?.mul(target)?.add(margin)?.relu()?)
    }

    /// The input where `target` is 1, and `max(0, margin - input)` where it is -1.
    #[op(functional)]
    fn hinge_embedding_loss(
        &self,
        target: &Tensor,
        #[default(1.0)] margin: f64,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        let too_near = target.eq(1)?.choose(0, &self.rsub(margin)?.relu()?)?;
        reduction.of(too_near.add(&target.eq(-1)?.choose(0, self)?)?)
    }

    /// `1 - cosine` of two vectors where `target` is 1, and `max(0, cosine - margin)` where it is -1.
    #[op(functional)]
    fn cosine_embedding_loss(
        input1: &Tensor,
        input2: &Tensor,
        target: &Tensor,
        #[default(0.0)] margin: f64,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        ensure!(
            target.dim() <= 1 && input1.dim() == target.dim() + 1 && input2.dim() == input1.dim(),
            Runtime,
            "two vectors need one target, and two matrices a vector of them, but the shapes are {:?}, {:?} and {:?}",
            input1.shape(),
            input2.shape(),
            target.shape()
        );
        let dot = |a: &Tensor, b: &Tensor| a.mul(b)?.sum_with(Some(&[-1]), false, None);
        let squares = dot(input1, input1)?.add(1e-12)?.mul(&dot(input2, input2)?.add(1e-12)?)?;
        let cosine = dot(input1, input2)?.div(&squares.sqrt()?)?;
        let too_near = target.eq(-1)?.choose(&cosine.sub(margin)?.relu()?, 0)?;
        reduction.of(target.eq(1)?.choose(&cosine.rsub(1)?, &too_near)?)
    }

    /// `max(0, margin + d(anchor, positive) - d(anchor, negative))`, where `d` is `pairwise_distance`.
    /// With `swap`, the positive stands in for the anchor if it is nearer to the negative.
    #[op(functional)]
    fn triplet_margin_loss(
        anchor: &Tensor,
        positive: &Tensor,
        negative: &Tensor,
        #[default(1.0)] margin: f64,
        #[default(2.0)] p: f64,
        #[default(1e-6)] eps: f64,
        #[default(false)] swap: bool,
        size_average: Option<bool>,
        reduce: Option<bool>,
        #[default("mean")] reduction: &str,
    ) -> Result<Tensor> {
        let reduction = Reduction::new(size_average, reduce, reduction)?;
        ensure!(margin > 0.0, Value, "the margin must be positive, not {margin}");
        check_same_rank([anchor, positive, negative])?;
        let distance = |a, b| Tensor::pairwise_distance_with(a, b, p, eps, false);
        let mut apart = distance(anchor, negative)?;
        if swap {
            apart = apart.minimum(&distance(positive, negative)?)?;
        }
        reduction.of(distance(anchor, positive)?.add(margin)?.sub(&apart)?.relu()?)
    }
}
