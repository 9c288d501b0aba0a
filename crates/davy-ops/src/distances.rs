//! The distances between all pairs of two sets of points.

use davy_core::prelude::*;

use crate::*;

/// The most differences that are held at once, where no gradient keeps them.
const BAND: i64 = 1 << 20;
/// With more points than this, Euclidean distances come from a matrix product by default.
const FEW_POINTS: i64 = 25;

fn through_product(x1: &Tensor, x2: &Tensor) -> Result<Tensor> {
    let squares = |x: &Tensor| x.square()?.sum_with(Some(&[-1]), true, None);
    let squared = x1
        .mul(-2)?
        .matmul(&x2.matrix_transpose()?)?
        .add(&squares(x1)?)?
        .add_(&squares(x2)?.matrix_transpose()?)?;
    if !squared.requires_grad() {
        return squared.relu_()?.sqrt_();
    }
    let touching = squared.le(0)?;
    touching.choose(0, &touching.choose(1, &squared)?.sqrt()?)
}

fn through_differences(x1: &Tensor, x2: &Tensor, p: f64) -> Result<Tensor> {
    let others = x2.unsqueeze(-3)?;
    let distances = |rows: &Tensor| {
        let gaps = rows.unsqueeze(-2)?.sub(&others)?;
        gaps.norm_with(Some(if gaps.numel() == 0 { 2.0 } else { p }.into()), Some(&[-1]), false, None)
    };
    match (x1.numel().get(), x2.numel().get()) {
        (Some(1..), Some(per_row @ 1..)) => {
            let bands = x1.split_with((BAND / per_row).max(1), -2)?;
            Tensor::cat_with(&bands.iter().map(distances).collect::<Result<Vec<_>>>()?, -2)
        }
        _ => distances(x1),
    }
}

/// The distances between all pairs of two sets of points.
#[ops]
impl PairDistanceOps for Tensor {
    /// The distance of order `p` from each row of `x1` to each row of `x2`.
    #[op(function)]
    fn cdist(
        x1: &Tensor,
        x2: &Tensor,
        #[default(2.0)] p: f64,
        #[default("use_mm_for_euclid_dist_if_necessary")] compute_mode: &str,
    ) -> Result<Tensor> {
        let ([.., rows, width], [.., columns, other]) = (x1.shape(), x2.shape()) else {
            bail!(
                Runtime,
                "the points must be rows of matrices, not shapes {:?} and {:?}",
                x1.shape(),
                x2.shape()
            );
        };
        let alike = width.require_eq(other) && x1.dtype() == x2.dtype() && x1.dtype().is_float();
        ensure!(
            alike,
            Runtime,
            "the points must be floats of one type and length, but are {x1:?} and {x2:?}"
        );
        ensure!(p >= 0.0, Runtime, "p must be zero or more, not {p}");
        let by_product = match compute_mode {
            "use_mm_for_euclid_dist_if_necessary" => Dim::from(FEW_POINTS).surely_lt(rows.max(columns)),
            "use_mm_for_euclid_dist" => true,
            "donot_use_mm_for_euclid_dist" => false,
            other => bail!(Value, "there is no compute_mode '{other}'"),
        };
        if p == 2.0 && by_product { through_product(x1, x2) } else { through_differences(x1, x2, p) }
    }
}
