//! Rows for class numbers: those of a table, or rows with a single one.

use davy_core::kernels::index::Combine;
use davy_core::prelude::*;

use crate::picking::{Picking, Taking, check_index_type};
use crate::*;

/// Hides the gradient of one row of an embedding table.
fn frozen_row(rows: Tensor, indices: &Tensor, row: i64) -> Result<Tensor> {
    if rows.requires_grad() {
        indices.eq(row)?.unsqueeze(-1)?.choose(&rows.detach(), &rows)
    } else {
        Ok(rows)
    }
}

/// `sparse` asks only for the form of a gradient, so it does no harm where there is none.
pub(crate) fn check_dense_gradient(weight: &Tensor, sparse: bool) -> Result<()> {
    let needed = sparse && weight.is_tracked();
    ensure!(!needed, NotImplemented, "davy has no sparse gradients; pass sparse=False");
    Ok(())
}

/// Rows for class numbers.
#[ops]
impl EmbeddingOps for Tensor {
    /// The rows of `weight` that this tensor names. The row `padding_idx` gets no gradient, and with
    /// `max_norm` longer rows are first scaled down to it, in `weight` itself.
    #[op(functional)]
    fn embedding(
        &self,
        weight: &Tensor,
        padding_idx: Option<i64>,
        max_norm: Option<f64>,
        #[default(2.0)] norm_type: f64,
        #[default(false)] scale_grad_by_freq: bool,
        #[default(false)] sparse: bool,
    ) -> Result<Tensor> {
        check_dense_gradient(weight, sparse)?;
        let [count, _] = weight.shape() else {
            bail!(Runtime, "the weight must be a matrix, but has shape {:?}", weight.shape())
        };
        check_index_type(self)?;
        let padding = padding_idx.map(|row| {
            let wrapped = if row < 0 { count + row } else { row.into() };
            ensure!(
                wrapped.require_ge(0) && wrapped.require_le(count - 1),
                Runtime,
                "padding_idx {row} is not among the {count} rows"
            );
            wrapped.known()
        });
        let (padding, picking) = (padding.transpose()?, Picking::Blocks { first: 0, wraps: false });
        if let Some(limit) = max_norm {
            if self.is_inference() {
                // Autograd may refuse to keep these indices, and must do so before the weight is written.
                self.embedding(weight)?;
            }
            modes::no_grad(|| {
                let rows = picking.take(Taking::Embedding, weight, &[self])?;
                let norms =
                    rows.abs()?.pow(norm_type)?.sum_with(Some(&[-1]), true, None)?.pow(norm_type.recip())?;
                let scales = norms.gt(limit)?.choose(&norms.add(1e-7)?.reciprocal()?.mul(limit)?, 1)?;
                picking.put(Dest::InPlace, weight, &[self], &rows.mul(&scales)?, Combine::Replace)
            })?;
        }
        let mut rows = picking.take(Taking::Embedding, weight, &[self])?;
        if scale_grad_by_freq && rows.requires_grad() {
            let counts = picking.put(
                Dest::InPlace,
                &weight.new_zeros(shape![count, 1])?,
                &[self],
                &weight.new_ones(&[])?,
                Combine::Add,
            )?;
            let fixed = rows.detach();
            rows = rows.sub(&fixed)?.div(&picking.take(Taking::Embedding, &counts, &[self])?)?.add(&fixed)?;
        }
        padding.into_iter().try_fold(rows, |rows, row| frozen_row(rows, self, row))
    }

    /// Turns class numbers into rows of zeros with a single one. By default the largest sets the width.
    #[op(functional)]
    fn one_hot(tensor: &Tensor, #[default(-1)] num_classes: Dim) -> Result<Tensor> {
        ensure!(tensor.dtype() == DType::Int64, Runtime, "classes must be int64, not {}", tensor.dtype());
        let width = if num_classes == -1 {
            ensure!(tensor.numel().require_ge(1), Runtime, "an empty tensor needs num_classes");
            tensor.max()?.clamp_min(0)?.to_size()? + 1
        } else {
            num_classes
        };
        tensor.new_zeros(&[tensor.shape(), &[width]].concat())?.scatter_value_(-1, &tensor.unsqueeze(-1)?, 1)
    }
}
