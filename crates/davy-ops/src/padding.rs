//! Padding and cropping.

use bytemuck::{bytes_of, cast_slice};
use davy_core::prelude::*;
use davy_kernels::padding::{self, Margin, Mode};

use crate::pooling::{check_filled, on_lanes};

#[derive(Clone, Serialize, Deserialize)]
struct Pad {
    /// The amounts before and after each of the last dimensions, from the very last backwards.
    amounts: Vec<[Dim; 2]>,
    mode: Mode,
    value: Scalar,
    /// Whether this adds the padding back to where it came from instead.
    transposed: bool,
}

#[typetag::serde(name = "pad")]
impl Primitive for Pad {
    fn name(&self) -> &'static str {
        if self.transposed { "pad_backward" } else { "pad" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, (1..=input.dim()).contains(&self.amounts.len()))?;
        let mut shape = Shape::from(input.shape());
        for (size, pair @ [before, after]) in shape.iter_mut().rev().zip(&self.amounts) {
            let made = &*size + (before + after) * if self.transposed { -1 } else { 1 };
            let plain = if self.transposed { &made } else { &*size };
            let has_sources = match self.mode {
                Mode::Constant => true,
                Mode::Reflect => pair.iter().all(|amount| may_be_at_most(amount, plain - 1)),
                Mode::Replicate => may_be_at_most(1, plain),
                Mode::Circular => pair.iter().all(|amount| may_be_at_most(amount, plain)),
            };
            ensure_suited(inputs, has_sources)?;
            *size = made;
        }
        Spec::new(input.dtype(), shape).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (given, made, dtype) = (inputs[0].sizes(), outputs[0].layout().sizes(), inputs[0].dtype());
        let (plain, padded) = if self.transposed { (made, given) } else { (given, made) };
        let margin = |(back, [before, _]): (usize, &[Dim; 2])| {
            let dim = plain.len() - 1 - back;
            Ok(Margin { input: plain[dim], output: padded[dim], before: before.known()? as isize })
        };
        let margins = self.amounts.iter().enumerate().rev().map(margin).collect::<Result<Vec<_>>>()?;
        if self.transposed {
            return on_lanes(inputs[0], &mut outputs[0], &mut |lane, padded, result| {
                padding::fold(&margins, self.mode, lane, padded, result);
                Ok(())
            });
        }
        with_element!(dtype, T => {
            let (input, value) = (inputs[0].dense::<T>()?, self.value.to::<T>());
            padding::pad(&margins, self.mode, bytes_of(&value), dtype, cast_slice(&input), outputs[0].data());
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (builder, input) = (call.builder, if self.transposed { call.wide(0) } else { call.inputs[0] });
        let pad = |array: Array<'a>, (dim, [before, after]): (usize, &[Dim; 2])| {
            let (given, made) = (array.size(dim), call.shape()[dim].clone());
            let (plain, padded) = if self.transposed { (made, given) } else { (given, made) };
            let (at, last) = (builder.range(&padded) - before, builder.size(&(&plain - 1)));
            let sources = match self.mode {
                Mode::Constant if self.transposed => {
                    return array.pad(dim, [before * -1, after * -1, 0.into()], 0);
                }
                Mode::Constant => {
                    return array.pad(
                        dim,
                        [before.clone(), after.clone(), 0.into()],
                        builder.constant(array.dtype(), self.value),
                    );
                }
                Mode::Reflect => last - (last - at.abs()).abs(),
                Mode::Replicate => at.min(last).max(0),
                Mode::Circular => at.modulo(&plain.max(1)),
            };
            if !self.transposed {
                return array.take(dim, &[sources]);
            }
            let mut shape = array.shape();
            shape[dim] = plain;
            builder.full(array.dtype(), &shape, 0).put(dim, &[sources], array, Some(Fold::Sum))
        };
        (0..input.rank()).rev().zip(&self.amounts).fold(input, pad).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let mut back = Pad { value: 0.into(), ..self.clone() };
        match self.mode {
            Mode::Constant => back.amounts.iter_mut().flatten().for_each(|amount| *amount = &*amount * -1),
            _ => back.transposed = !self.transposed,
        }
        Ok(smallvec![Some(apply(back, &[call.grad()])?)])
    }
}

fn pairs(input: &Tensor, pad: &[Dim]) -> Result<Vec<[Dim; 2]>> {
    let ((pairs, odd), rank) = (pad.as_chunks(), input.dim());
    ensure!(odd.is_empty(), Runtime, "pad must hold pairs of amounts, not {pad:?}");
    ensure!(
        pairs.len() <= rank,
        Runtime,
        "the amounts {pad:?} are for more than the input's {rank} dimensions"
    );
    Ok(pairs.to_vec())
}

/// What is left of a dimension without the negative amounts, which may not exceed it.
fn cropped(size: &Dim, amounts: &[Dim; 2]) -> Result<Dim> {
    let left = size + amounts[0].min(0) + amounts[1].min(0);
    ensure!(left.require_ge(0), Runtime, "the amounts {amounts:?} crop more than a size of {size}");
    Ok(left)
}

/// Pads with the input's own elements.
fn extend(input: &Tensor, mut amounts: Vec<[Dim; 2]>, mode: Mode) -> Result<Tensor> {
    let (count, rank) = (amounts.len(), input.dim());
    if !(1..=3).contains(&count) || !(count + 1..=count + 2).contains(&rank) {
        let message = error!(NotImplemented, "only the constant mode can pad {count} of {rank} dimensions");
        return Err(
            message.hint("the other modes pad 1 to 3 dimensions, after the channels and an optional batch")
        );
    }
    if mode != Mode::Circular {
        check_filled(input, count + 1)?;
    }
    let mut input = input.clone();
    for (back, pair) in amounts.iter_mut().enumerate() {
        let dim = rank - 1 - back;
        let size = input.shape()[dim].clone();
        if mode == Mode::Circular {
            let left = cropped(&size, pair)?;
            let fits = pair.iter().all(|amount| amount.require_le(&left));
            ensure!(fits, Runtime, "the amounts {pair:?} wrap more than once around a size of {left}");
            if left != size {
                input = input.narrow(dim as i64, pair[0].min(0) * -1, left)?;
                *pair = pair.each_ref().map(|amount| amount.max(0));
            }
        } else {
            let fits = mode != Mode::Reflect || pair.iter().all(|amount| amount.require_le(&size - 1));
            ensure!(fits, Runtime, "reflecting needs amounts below the size {size}, not {pair:?}");
            let fits = (&size + &pair[0] + &pair[1]).require_ge(1);
            ensure!(fits, Runtime, "the amounts {pair:?} leave nothing of a size of {size}");
        }
    }
    let padded = apply(Pad { amounts, mode, value: 0.into(), transposed: false }, &[&input])?;
    if mode == Mode::Circular { Ok(padded) } else { padded.laid_out_like(&[&input]) }
}

/// Padding. The amounts come in pairs, from the last dimension backwards; a negative one crops.
#[ops]
impl PaddingOps for Tensor {
    /// Pads the last dimensions with `value`, by the pairs of amounts in `pad`, last dimension first.
    #[op(function)]
    fn constant_pad_nd(&self, pad: &[Dim], #[default(0)] value: Scalar) -> Result<Tensor> {
        let amounts = pairs(self, pad)?;
        for (size, pair) in self.shape().iter().rev().zip(&amounts) {
            cropped(size, pair)?;
        }
        if amounts.is_empty() {
            return self.copy();
        }
        value.check_fits(self.dtype())?;
        apply(Pad { amounts, mode: Mode::Constant, value, transposed: false }, &[self])?
            .laid_out_like(&[self])
    }

    /// Pads the last dimensions by the pairs of amounts in `pad`, last dimension first. The `mode` is
    /// `"constant"`, `"reflect"`, `"replicate"` or `"circular"`.
    #[op(functional)]
    fn pad(&self, pad: &[Dim], #[default("constant")] mode: &str, value: Option<Scalar>) -> Result<Tensor> {
        let (amounts, value) = (pairs(self, pad)?, value.unwrap_or(0.into()));
        let kind = match mode {
            "constant" => return self.constant_pad_nd_with(pad, value),
            "reflect" => Mode::Reflect,
            "replicate" => Mode::Replicate,
            "circular" => Mode::Circular,
            _ => bail!(
                NotImplemented,
                "mode must be 'constant', 'reflect', 'replicate' or 'circular', not '{mode}'"
            ),
        };
        ensure!(value.is(0.0), Runtime, "only the constant mode takes a value, but the mode is '{mode}'");
        extend(self, amounts, kind)
    }
}
