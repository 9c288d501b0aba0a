//! Scaled dot-product attention.

mod fused;
mod stablehlo;

use self::fused::Attend;
use crate::matmul::broadcasts_to;
use crate::{DropoutOps, MaskOps, MatmulOps, SoftmaxOps};
use davy_core::prelude::*;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Settings {
    causal: bool,
    #[serde(with = "floats")]
    scale: f64,
    /// Whether the result has the query's shape and memory order, or else is contiguous.
    follows_query: bool,
}

impl Settings {
    /// Attention in other ops, which hold all the scores. The mask is additive.
    fn composite(
        self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        mask: Option<&Tensor>,
        dropout: f64,
    ) -> Result<Tensor> {
        let wide = promotion::promote(query.dtype(), DType::Float32);
        let [key, value] = [key, value].map(|shared| repeat_heads(&shared.to_dtype(wide)?, query));
        let scores = query.to_dtype(wide)?.mul(self.scale)?.matmul(&key?.transpose(-2, -1)?)?;
        let mut weights = if self.causal {
            let hidden =
                scores.new_full(&scores.shape()[scores.dim() - 2..], f64::NEG_INFINITY)?.triu_with(1)?;
            scores.add(&hidden)?.softmax(-1)?
        } else if let Some(mask) = mask {
            // A row that is masked out in full would be NaN, and so would the gradients.
            let mask = mask.to_dtype(wide)?;
            let open = mask.ne(f64::NEG_INFINITY)?.sum_with(Some(&[-1]), true, None)?.ne(0)?;
            scores.add(&open.choose(&mask, 0)?)?.softmax(-1)?.mul(&open)?
        } else {
            scores.softmax(-1)?
        };
        if dropout > 0.0 {
            weights = weights.dropout(dropout, true)?;
        }
        weights.matmul(&value?)?.to_dtype(query.dtype())
    }

    /// The fused primitive, for operands whose leading dimensions broadcast to `leading`, but for
    /// their heads.
    fn fused(
        self,
        leading: &[Dim],
        [query, key, value]: [&Tensor; 3],
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let one = Dim::from(1);
        let (heads, batch) = leading.split_last().unwrap_or((&one, &[]));
        let key_heads =
            heads_of(key).filter(|&count| Some(count) == heads_of(value) && *heads != 0).unwrap_or(heads);
        let four_dims = |operand: &Tensor, heads: &Dim| {
            let matrix = &operand.shape()[operand.dim() - 2..];
            let shape: Shape = batch.iter().chain([heads]).chain(matrix).cloned().collect();
            let operand = if heads_of(operand) == Some(heads) {
                operand.clone()
            } else {
                repeat_heads(operand, query)?
            };
            let operand = if operand.shape() == &shape[..] { operand } else { operand.expand(&shape)? };
            if batch.is_empty() { operand.unsqueeze(0) } else { operand.flatten_with(0, -4) }
        };
        let (query, key, value) =
            (four_dims(query, heads)?, four_dims(key, key_heads)?, four_dims(value, key_heads)?);
        let mask = match mask {
            Some(mask) if batch.len() > 1 && mask.dim() > 3 => {
                Some(four_dims(mask, &mask.shape()[mask.dim() - 3])?)
            }
            mask => mask.cloned(),
        };
        let inputs: Vec<_> = [&query, &key, &value].into_iter().chain(&mask).collect();
        let out = apply_many(Attend(self), &inputs)?.swap_remove(0);
        if batch.len() == 1 { Ok(out) } else { out.reshape(&[leading, &out.shape()[2..]].concat()) }
    }
}

fn heads_of(operand: &Tensor) -> Option<&Dim> {
    operand.shape().iter().rev().nth(2)
}

/// Gives each of the query's heads a copy of the head that it shares. A single head broadcasts.
fn repeat_heads(shared: &Tensor, query: &Tensor) -> Result<Tensor> {
    match (heads_of(shared), heads_of(query)) {
        (Some(own), Some(heads)) if own != heads && *own != 1 && *heads != 1 => {
            let mut shape = Shape::from(shared.shape());
            shape.insert(shared.dim() - 2, heads.floor_div(own));
            shared.unsqueeze(-3)?.expand(&shape)?.flatten_with(-4, -3)
        }
        _ => Ok(shared.clone()),
    }
}

/// The leading dimensions of a key or value, as the query's heads see them.
fn leading_dims(shared: &Tensor, query: &Tensor, grouped: bool) -> Result<Shape> {
    let mut leading = Shape::from(&shared.shape()[..shared.dim() - 2]);
    if grouped {
        let (Some(own), Some(heads)) = (leading.last_mut(), heads_of(query)) else {
            bail!(
                Index,
                "enable_gqa needs a dimension of heads, but the shapes are {:?} and {:?}",
                query.shape(),
                shared.shape()
            );
        };
        let divides = own == heads || (*own != 0 && heads.modulo(&*own).require_eq(0));
        ensure!(divides, Runtime, "the {own} heads of the key or value do not divide the query's {heads}");
        *own = heads.clone();
    }
    Ok(leading)
}

/// Programs call `view` on the result, so it must lie as PyTorch's does: like the query in these cases.
fn follows_query(operands: [&Tensor; 3], mask: Option<&Tensor>, leading: &[Dim]) -> bool {
    let [query, ..] = operands;
    let (rank, shape) = (query.dim(), query.shape());
    let is_alike = |operand: &&Tensor| {
        let own = operand.shape();
        own.len() == rank
            && own[0] == shape[0]
            && own.last() == shape.last()
            && operand.placement().strides.last().is_some_and(|stride| *stride == 1)
    };
    matches!(rank, 3 | 4)
        && leading == &shape[..rank - 2]
        && operands.iter().all(is_alike)
        && mask.is_none_or(|mask| !mask.requires_grad() && [2, rank].contains(&mask.dim()))
}

/// Attention.
#[ops]
impl AttentionOps for Tensor {
    /// `softmax(scale * query @ key.mT + attn_mask) @ value`, where `scale` defaults to one over the
    /// square root of the query's last size.
    ///
    /// A bool mask is true where a key may be seen. A query that may see no key gives zeros. With
    /// `enable_gqa`, neighbouring heads of the query share a head of the key and the value.
    #[op(functional)]
    fn scaled_dot_product_attention(
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        attn_mask: Option<&Tensor>,
        #[default(0.0)] dropout_p: f64,
        #[default(false)] is_causal: bool,
        #[keyword] scale: Option<f64>,
        #[default(false)] enable_gqa: bool,
    ) -> Result<Tensor> {
        let (dtype, shapes) = (query.dtype(), [query, key, value].map(Tensor::shape));
        let [[leading @ .., queries, features], [.., keys, key_features], [.., values, _]] = shapes else {
            bail!(Runtime, "the query, key and value need two dimensions, but their shapes are {shapes:?}");
        };
        ensure!(
            dtype.is_float() && key.dtype() == dtype && value.dtype() == dtype,
            Runtime,
            "the query, key and value must have one floating-point type, not {dtype}, {} and {}",
            key.dtype(),
            value.dtype()
        );
        ensure!(
            features.require_eq(key_features) && keys.require_eq(values),
            Runtime,
            "the query, key and value must have shapes [*, L, E], [*, S, E] and [*, S, V], not {shapes:?}"
        );
        ensure!(
            (0.0..=1.0).contains(&dropout_p),
            Runtime,
            "dropout_p must be between 0 and 1, not {dropout_p}"
        );
        let mut scores = broadcast_shapes(leading, &leading_dims(key, query, enable_gqa)?)?;
        let leading = broadcast_shapes(&scores, &leading_dims(value, query, enable_gqa)?)?;
        scores.extend([queries.clone(), keys.clone()]);

        let additive = |mask: &Tensor| {
            ensure!(!is_causal, Runtime, "attn_mask cannot be given along with is_causal=True");
            ensure!(
                broadcasts_to(mask.shape(), &scores),
                Runtime,
                "the mask's shape {:?} does not broadcast to the scores', {scores:?}",
                mask.shape()
            );
            match mask.dtype() {
                DType::Bool => mask.choose(0.0, f64::NEG_INFINITY),
                own if own == dtype || own == DType::Float32 => Ok(mask.clone()),
                own => bail!(
                    Runtime,
                    "the mask must be bool, float32 or of the query's type, {dtype}, not {own}"
                ),
            }
        };
        let mask = attn_mask.map(additive).transpose()?;
        let scale = match scale {
            Some(scale) => scale,
            None => (features.known()?.max(1) as f64).sqrt().recip(),
        };
        let follows_query = dropout_p == 0.0 && follows_query([query, key, value], attn_mask, &leading);
        let settings = Settings { causal: is_causal, scale, follows_query };
        if dtype != DType::Float64 && dropout_p == 0.0 {
            return settings.fused(&leading, [query, key, value], mask.as_ref());
        }
        let out = settings.composite(query, key, value, mask.as_ref(), dropout_p)?;
        if follows_query && !query.is_contiguous() { query.zeros_like()?.copy_(&out) } else { Ok(out) }
    }
}
