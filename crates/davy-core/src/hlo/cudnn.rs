//! cuDNN's attention, which never holds the scores. XLA reaches it through a custom call.

use super::arrange::is_static;
use super::builder::{Type, element, list};
use super::{Array, Arrays, quoted};
use crate::DType;

/// Between davy's `[batch, heads, positions, features]` and the call's operands, which have heads after positions.
const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];
/// Fewer positions than this have too few scores to gain.
const MIN_POSITIONS: i64 = 32;

/// One product inside the call: its name, the summed dimension of each side, and the left side's dimension of heads.
type Product = (&'static str, [usize; 2], usize);

pub struct FusedAttention<'a> {
    /// The query, the key and the value.
    operands: [Array<'a>; 3],
    scale: f64,
    causal: bool,
}

impl<'a> FusedAttention<'a> {
    /// `None` unless the device has cuDNN, and that takes these operands.
    pub fn of(operands: [Array<'a>; 3], scale: f64, causal: bool) -> Option<Self> {
        let [query, _, value] = operands;
        let features = query.size(3).get()?;
        let is_long = |operand: &Array| {
            is_static(&operand.shape())
                && operand.numel() != 0
                && operand.size(2).get() >= Some(MIN_POSITIONS)
        };
        let suits = query.builder.liberties.cudnn_attention
            && matches!(query.dtype(), DType::Float16 | DType::BFloat16)
            && operands.iter().all(is_long)
            && (features % 8 == 0 && features <= 128 && value.size(3) == query.size(3))
            && (scale > 0.0 && (scale as f32).is_normal());
        suits.then_some(FusedAttention { operands, scale, causal })
    }

    /// The result, and for each query the logarithm of the sum of its scores' exponentials.
    pub fn forward(&self) -> [Array<'a>; 2] {
        let query = self.operands[0];
        let results = vec![query.form(), Type::new(DType::Float32, &query.shape()[..3])];
        let results = self.call("", &[], results, &[("bmm1", [3, 3], 2), ("bmm2", [3, 1], 1)]);
        [results[0], results[1]]
    }

    /// The gradients of the operands, from that of the result and from what [`forward`](Self::forward) gave.
    pub fn backward(&self, grad: Array<'a>, [out, log_totals]: [Array<'a>; 2]) -> Arrays<'a> {
        let products = [
            ("bmm1_grad_gemm1", [2, 1], 1),
            ("bmm1_grad_gemm2", [3, 1], 1),
            ("bmm2_grad_gemm1", [2, 1], 1),
            ("bmm2_grad_gemm2", [3, 3], 2),
        ];
        let [grad, out] = [grad, out].map(|heads| heads.to(self.operands[0].dtype()).permute(&SWAP_HEADS));
        self.call("Backward", &[log_totals, grad, out], self.operands.map(Array::form).into(), &products)
    }

    fn call(
        &self,
        pass: &str,
        more: &[Array<'a>],
        mut results: Vec<Type>,
        products: &[Product],
    ) -> Arrays<'a> {
        let operands = [&self.operands.map(|operand| operand.permute(&SWAP_HEADS)), more].concat();
        // XLA sizes this workspace itself.
        results.push(Type::new(DType::UInt8, &[0.into()]));
        let layout = |order: Vec<usize>| format!("dense<[{}]> : tensor<{}xindex>", list(&order), order.len());
        let row_major = |rank: usize| layout((0..rank).rev().collect());
        let like_operands = |rank| if rank == 4 { layout(vec![3, 1, 2, 0]) } else { row_major(rank) };
        let attributes = format!(
            "call_target_name = \"__cudnn$fmhaSoftmax{pass}\", api_version = 2 : i32, backend_config = {}, \
             operand_layouts = [{}], result_layouts = [{}]",
            quoted(&self.config(products)),
            list(operands.iter().map(|operand| row_major(operand.rank()))),
            list(results.iter().map(|result| like_operands(result.shape.len()))),
        );
        let mut results =
            operands[0].builder.emit("custom_call", &operands, &attributes, Vec::new(), results);
        results.pop();
        results
    }

    /// XLA's `GpuBackendConfig`, as JSON.
    fn config(&self, products: &[Product]) -> String {
        let [query, key, _] = self.operands;
        let product = |(name, [left, right], heads): &Product| {
            format!(
                r#""{name}_dot_dimension_numbers": {{"lhs_contracting_dimensions": [{left}], "rhs_contracting_dimensions": [{right}], "lhs_batch_dimensions": [0, {heads}], "rhs_batch_dimensions": [0, 2]}}"#
            )
        };
        let scores = format!(
            r#"{{"element_type": "{}", "dimensions": [{}, {}], "layout": {{"minor_to_major": [3, 2, 1, 0]}}}}"#,
            element(query.dtype()).to_uppercase(),
            list(&query.shape()[..3]),
            key.size(2),
        );
        let fields = [
            format!(r#""fmha_scale": {:e}"#, self.scale),
            format!(r#""mask_type": "{}""#, if self.causal { "CAUSAL" } else { "NO_MASK" }),
            format!(r#""intermediate_tensor_shape": {scores}"#),
            r#""is_flash_attention": true, "max_seg_per_batch": 1"#.into(),
            list(products.iter().map(product)),
        ];
        format!(r#"{{"cudnn_fmha_backend_config": {{{}}}}}"#, list(fields))
    }
}
