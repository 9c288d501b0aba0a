//! Loss functions.

mod binary;
mod class;
mod ctc;
mod likelihood;
mod margin;
mod multiclass;
mod regression;

pub use binary::BinaryLosses;
pub use class::ClassLosses;
pub use ctc::AlignmentLosses;
use davy_core::prelude::*;
pub use likelihood::LikelihoodLosses;
pub use margin::MarginLosses;
pub use multiclass::MulticlassLosses;
pub use regression::RegressionLosses;

/// How the losses of the elements become the result.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reduction {
    None,
    Mean,
    Sum,
}

impl Reduction {
    /// The older `size_average` and `reduce` overrule `name` if either is given.
    fn new(size_average: Option<bool>, reduce: Option<bool>, name: &str) -> Result<Reduction> {
        Ok(match (size_average, reduce, name) {
            (_, Some(false), _) | (None, None, "none") => Reduction::None,
            (Some(false), _, _) | (None, None, "sum") => Reduction::Sum,
            (Some(true), _, _) | (_, Some(true), _) | (_, _, "mean" | "elementwise_mean") => Reduction::Mean,
            _ => bail!(Value, "reduction must be 'none', 'mean' or 'sum', not '{name}'"),
        })
    }

    fn of(self, losses: Tensor) -> Result<Tensor> {
        match self {
            Reduction::None => Ok(losses),
            Reduction::Mean => losses.mean(),
            Reduction::Sum => losses.sum(),
        }
    }
}

/// `losses * factor`, where the factor may neither widen the losses nor add to their shape.
fn scale(losses: &Tensor, name: &str, factor: Option<&Tensor>) -> Result<Tensor> {
    let Some(factor) = factor else { return Ok(losses.clone()) };
    let scaled = losses.mul(factor)?;
    ensure!(
        Dim::require_all_eq(scaled.shape(), losses.shape()),
        Runtime,
        "{name} has the shape {:?}, which does not broadcast to the input's {:?}",
        factor.shape(),
        losses.shape()
    );
    scaled.to_dtype(losses.dtype())
}
