//! The distances between all pairs of two sets of points.

use davy_core::prelude::*;
use davy_kernels::copy::copy;

use crate::*;

/// The most differences that are held at once.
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

/// Cuts `tensor`, which has a row for each of `x1`, so that a band's differences from `x2` are few.
fn bands(tensor: &Tensor, x1: &Tensor, x2: &Tensor) -> Result<Vec<Tensor>> {
    match (x1.numel().get(), x2.numel().get()) {
        (Some(1..), Some(per_row @ 1..)) => tensor.split_with((BAND / per_row).max(1), -2),
        _ => Ok(vec![tensor.clone()]),
    }
}

fn differences(x1: &Tensor, x2: &Tensor) -> Result<Tensor> {
    x1.unsqueeze(-2)?.sub(&x2.unsqueeze(-3)?)
}

/// Copies the distances, which come first, and has their derivative by the two sets of points. It makes
/// the differences again, where autograd would keep them all.
#[derive(Serialize, Deserialize)]
struct Distances {
    #[serde(with = "floats")]
    p: f64,
}

impl Distances {
    /// The derivative of each distance by its differences, which is zero where they are.
    fn slopes(&self, gaps: &Tensor, distances: &Tensor) -> Result<Tensor> {
        let share = |of: &Tensor| of.div(&distances.eq(0)?.choose(1, distances)?);
        match self.p {
            0.0 => gaps.new_zeros(gaps.shape()),
            1.0 => gaps.sign(),
            2.0 => share(gaps),
            f64::INFINITY => gaps.sign()?.mul(&gaps.abs()?.eq(distances)?),
            p => gaps.eq(0)?.choose(1, &share(&gaps.abs()?)?)?.pow(p - 1.0)?.mul(&gaps.sign()?),
        }
    }
}

#[typetag::serde(name = "pair_distances")]
impl Primitive for Distances {
    fn name(&self) -> &'static str {
        "cdist"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [distances, _, _] = operands(inputs)?;
        Spec::like(distances).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        copy(&mut outputs[0], inputs[0]);
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0].only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::inputs_from(1) | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (x1, x2) = (call.input(1), call.input(2));
        let cut = |tensor: &Tensor| bands(tensor, x1, x2);
        let (mut of_x1, mut of_x2) = (Vec::new(), x2.new_zeros_with(x2.shape(), x2.dtype().lane().into())?);
        for ((rows, distances), grad) in cut(x1)?.iter().zip(cut(call.output(0))?).zip(cut(call.grad())?) {
            let slopes = self.slopes(&differences(rows, x2)?, &distances.unsqueeze(-1)?)?;
            let pulls = slopes.mul(&grad.unsqueeze(-1)?)?;
            of_x1.push(pulls.sum_with(Some(&[-2]), false, None)?);
            of_x2 = of_x2.sub(&pulls.sum_with(Some(&[-3]), false, None)?)?;
        }
        call.each(|input| if input == 1 { Tensor::cat_with(&of_x1, -2) } else { Ok(of_x2.clone()) })
    }
}

fn through_differences(x1: &Tensor, x2: &Tensor, p: f64) -> Result<Tensor> {
    let distances = |rows: &Tensor| {
        let gaps = differences(rows, &x2.detach())?;
        gaps.norm_with(Some(if gaps.numel() == 0 { 2.0 } else { p }.into()), Some(&[-1]), false, None)
    };
    let parts = bands(&x1.detach(), x1, x2)?.iter().map(distances).collect::<Result<Vec<_>>>()?;
    let distances = Tensor::cat_with(&parts, -2)?;
    let is_tracked = x1.is_tracked() || x2.is_tracked();
    if is_tracked { apply(Distances { p }, &[&distances, x1, x2]) } else { Ok(distances) }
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
