//! Attention as one primitive, which never holds all the scores.

use davy_kernels::attention::{self as kernel, Heads, HeadsMut};
use davy_kernels::simd::Level;

use super::{Settings, stablehlo};
use crate::matmul::broadcasts_to;
use crate::matmul::strided::{Strided, line};
use davy_core::prelude::*;

/// The inputs are the query, the key, the value and perhaps an additive mask, which broadcasts. The
/// first three are `[batch, heads, positions, features]`. The second output is for the backward pass.
#[derive(Serialize, Deserialize)]
pub struct Attend(pub Settings);

/// Takes the output, the totals and the output's gradient, followed by the inputs of [`Attend`].
#[derive(Serialize, Deserialize)]
struct AttendBackward(Settings);

/// Lies as `operand` does, so that undoing the transpose that made its heads is free.
fn spec_like(operand: &Tensor) -> Spec {
    // The kernel writes contiguous features, which must then be innermost beyond doubt.
    let innermost = operand.placement().typical_layout().is_some_and(|layout| {
        let mut dims = layout.strides().iter().zip(layout.sizes());
        dims.position(|(&stride, &size)| stride == 1 && size > 1) == Some(3) || layout.sizes()[3] == 1
    });
    if innermost { Spec::like(operand).ordered_like(&[operand]) } else { Spec::like(operand) }
}

/// The shapes of the output and of the totals.
fn result_shapes(inputs: &[&Tensor]) -> Result<[Shape; 2]> {
    let [query, key, value] = first_operands(inputs, 3..=4)?;
    let fits = match [query, key, value].map(Tensor::shape) {
        [
            [batch, heads, _, features],
            key @ [key_batch, key_heads, _, key_features],
            value @ [_, _, _, _],
        ] => {
            batch.require_eq(key_batch)
                && features.require_eq(key_features)
                && Dim::require_all_eq(&key[..3], &value[..3])
                && (heads == key_heads || *heads == 0 || heads.modulo(key_heads).require_eq(0))
        }
        _ => false,
    };
    let typed = query.dtype().lane() == DType::Float32 && [key.dtype(), value.dtype()] == [query.dtype(); 2];
    ensure_suited(inputs, fits && typed)?;
    let rows_of = |len: &Dim| query.shape()[..3].iter().chain([len]).cloned().collect::<Shape>();
    if let Some(mask) = inputs.get(3) {
        ensure_suited(inputs, broadcasts_to(mask.shape(), &rows_of(&key.shape()[2])))?;
    }
    Ok([&value.shape()[3], &2.into()].map(rows_of))
}

fn heads<'a>(operand: &'a Strided<f32>) -> Heads<'a> {
    Heads { data: &operand.data, strides: [3, 2, 1, 0].map(|place| operand.stride_from_end(place)) }
}

/// Calls `body` with the operands as the kernel takes them.
fn with_operands(
    settings: Settings,
    inputs: &[View],
    body: &mut dyn FnMut(&kernel::Attention) -> Result<()>,
) -> Result<()> {
    let [query, key, value] = [0, 1, 2].map(|index| Strided::new(&inputs[index]));
    let (query, key, value, mask) = (query?, key?, value?, inputs.get(3).map(Strided::new).transpose()?);
    let size = |input: usize, dim: usize| inputs[input].sizes()[dim];
    body(&kernel::Attention {
        level: Level::current(),
        batch: size(0, 0),
        heads: size(0, 1),
        key_heads: size(1, 1),
        queries: size(0, 2),
        keys: size(1, 2),
        features: size(0, 3),
        value_features: size(2, 3),
        query: heads(&query),
        key: heads(&key),
        value: heads(&value),
        mask: mask.as_ref().map(heads),
        causal: settings.causal,
        scale: settings.scale as f32,
    })
}

/// Calls `body` with a dense output as the kernel takes it.
fn with_output(output: &mut ViewMut, body: impl FnOnce(HeadsMut) -> Result<()>) -> Result<()> {
    let (layout, line, dtype) = (output.layout(), line(output.numel()), output.dtype());
    let strides = [0, 1, 2].map(|dim| layout.strides()[dim]);
    body(HeadsMut { data: &mut ViewMut::new(output.data(), &line, dtype).overwrite()?, strides })
}

#[typetag::serde(name = "attention")]
impl Primitive for Attend {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let ([shape, totals], query) = (result_shapes(inputs)?, inputs[0]);
        ensure_suited(inputs, !self.0.follows_query || may_match(query.shape(), &shape))?;
        let out = if self.0.follows_query { spec_like(query) } else { Spec::new(query.dtype(), shape) };
        Ok(smallvec![out, Spec::new(DType::Float32, totals)])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let [out, totals] = outputs else { unreachable!("`infer` describes two outputs") };
        with_operands(self.0, inputs, &mut |attention| {
            with_output(out, |out| Ok(attention.forward(out, totals.data())?))
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(stablehlo::forward(self.0, &call.inputs))
    }

    fn is_differentiable(&self, output: usize) -> bool {
        output == 0
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        if call.is_recorded() || call.needs(3) {
            return call
                .through(|inputs| self.0.composite(&inputs[0], &inputs[1], &inputs[2], inputs.get(3), 0.0));
        }
        let mut inputs = vec![call.output(0), call.output(1), call.grad()];
        inputs.extend((0..call.input_count()).map(|index| call.input(index)));
        let grads = apply_many(AttendBackward(self.0), &inputs)?;
        call.each(|input| Ok(grads[input].clone()))
    }
}

#[typetag::serde(name = "attention_backward")]
impl Primitive for AttendBackward {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention_backward"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [out, totals, grad] = first_operands(inputs, 6..=7)?;
        let shapes = result_shapes(&inputs[3..])?;
        ensure_suited(
            inputs,
            [(out, 0), (totals, 1), (grad, 0)].iter().all(|&(x, at)| may_match(x.shape(), &shapes[at])),
        )?;
        Ok(inputs[3..6].iter().map(|operand| spec_like(operand)).collect())
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let [query, key, value] = outputs else { unreachable!("`infer` describes three outputs") };
        let (out, totals, grad) =
            (Strided::new(&inputs[0])?, inputs[1].dense::<f32>()?, Strided::new(&inputs[2])?);
        with_operands(self.0, &inputs[3..], &mut |attention| {
            let run = |grads: [HeadsMut; 3]| {
                Ok(attention.backward(heads(&out), totals.as_chunks().0, heads(&grad), grads)?)
            };
            with_output(query, |query| {
                with_output(key, |key| with_output(value, |value| run([query, key, value])))
            })
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(stablehlo::backward(self.0, &call.inputs))
    }
}
