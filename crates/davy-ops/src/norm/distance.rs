//! Lengths of, and angles between, vectors.

use davy_core::prelude::*;

use crate::*;

#[ops]
impl DistanceOps for Tensor {
    /// Divides the vectors along `dim` by their `p`-norms, or by `eps` if that is larger.
    #[op(functional, out)]
    fn normalize(
        &self,
        #[default(2.0)] p: f64,
        #[default(Some(&[1]))] dim: Option<&[i64]>,
        #[default(1e-12)] eps: f64,
    ) -> Result<Tensor> {
        self.div(&self.vector_norm_with(p, dim, true, None)?.clamp_min(eps)?)
    }

    /// The cosine of the angle between the vectors along `dim`. No length counts as less than `eps`.
    #[op(function, functional)]
    fn cosine_similarity(
        x1: &Tensor,
        x2: &Tensor,
        #[default(1)] dim: i64,
        #[default(1e-8)] eps: f64,
    ) -> Result<Tensor> {
        let (dtype, shape) =
            (promotion::result_type(&[x1.into(), x2.into()]), broadcast_shapes(x1.shape(), x2.shape())?);
        ensure!(dtype.is_float(), Runtime, "the vectors must be floats, not {dtype}");
        ensure!(eps >= 0.0, Runtime, "eps must be at least 0, not {eps}");
        let direction = |vectors: &Tensor| {
            let vectors = vectors.to_dtype(dtype.lane())?.expand(&shape)?;
            let length = vectors.vector_norm_with(2.0, Some(&[dim]), true, None)?;
            // Raising a length to `eps` does not stop its gradient.
            vectors.div(&length.add(&length.detach().rsub(eps)?.relu()?)?)
        };
        direction(x1)?.mul(&direction(x2)?)?.sum_with(Some(&[dim]), false, None)?.to_dtype(dtype)
    }

    /// The `p`-norm of `x1 - x2 + eps` along the last dimension.
    #[op(function, functional)]
    fn pairwise_distance(
        x1: &Tensor,
        x2: &Tensor,
        #[default(2.0)] p: f64,
        #[default(1e-6)] eps: f64,
        #[default(false)] keepdim: bool,
    ) -> Result<Tensor> {
        x1.sub(x2)?.add(eps)?.vector_norm_with(p, Some(&[-1]), keepdim, None)
    }
}
