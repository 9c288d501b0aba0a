//! Ops that take a mask, or find where one is true.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::kernels::masks;
use davy_core::kernels::triangle::triangle;
use davy_core::prelude::*;

use crate::forms::choosing::owners;
use crate::{Index, IndexingOps};

/// The positions of the `count` true elements of a mask.
#[derive(Serialize, Deserialize)]
struct Positions {
    count: Dim,
}

#[typetag::serde(name = "nonzero")]
impl Primitive for Positions {
    fn name(&self) -> &'static str {
        "nonzero"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, input.dtype() == DType::Bool)?;
        Spec::new(DType::Int64, shape![&self.count, input.dim()]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let fits = masks::positions(&inputs[0].dense()?, inputs[0].sizes(), outputs[0].data())?;
        ensure!(fits, Runtime, "the tensor changed while it was being read");
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (mask, shape) = (call.inputs[0].to(DType::Bool).to(DType::Int64).flat(), call.inputs[0].shape());
        call.builder.require(mask.fold_all(Fold::Sum).ge(&self.count), &[], |_| {
            error!(Runtime, "the tensor changed while it was being read")
        });
        let found = owners(mask.running(Fold::Sum, 0), &self.count);
        let index = |dim: usize| found / &Dim::product(&shape[dim + 1..]).max(1) % &shape[dim].max(1);
        if shape.is_empty() { found } else { Array::stack(&Vec::from_iter((0..shape.len()).map(index)), 1) }
            .only()
    }
}

fn check_mask(mask: &Tensor) -> Result<()> {
    ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be bool, not {}", mask.dtype());
    Ok(())
}

/// Keeps the elements on or below a diagonal if `lower`, and else on or above it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Triangle {
    diagonal: i64,
    lower: bool,
}

#[typetag::serde(name = "triangle")]
impl Primitive for Triangle {
    fn name(&self) -> &'static str {
        if self.lower { "tril" } else { "triu" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        let shape = input.shape();
        ensure!(
            shape.len() >= 2,
            Runtime,
            "the tensor must have at least 2 dimensions, but has shape {shape:?}"
        );
        Spec::like(input).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, dtype) = (inputs[0], inputs[0].dtype());
        let &[.., rows, columns] = input.sizes() else { unreachable!("the shape rule has checked the rank") };
        let run = |from: &[u8], to: &mut [u8]| {
            triangle(from, [rows, columns, dtype.size()], self.diagonal, self.lower, to)
        };
        with_element!(dtype, T => run(cast_slice(&input.dense::<T>()?), cast_slice_mut(&mut outputs[0].overwrite::<T>()?)));
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (input, rank) = (call.inputs[0], call.shape().len());
        let offsets = input.positions(rank - 1) - input.positions(rank - 2);
        input.when(if self.lower { offsets.le(self.diagonal) } else { offsets.ge(self.diagonal) }, 0).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| apply(*self, &[call.grad()]))
    }
}

/// Ops that take a mask, or find where one is true.
#[ops]
impl MaskOps for Tensor {
    /// Puts `value` where `mask` is true.
    #[op(function, method, inplace)]
    fn masked_fill(&self, mask: &Tensor, value: Operand, dest: Dest) -> Result<Tensor> {
        check_mask(mask)?;
        value.scalar().iter().try_for_each(|number| number.check_fits(self.dtype()))?;
        let fits = self.dtype().is_complex() || !value.dtype().is_complex() || value.scalar().is_some();
        ensure!(fits, Runtime, "a complex value does not fit {}", self.dtype());
        let shape = value.tensor().map_or(&[][..], Tensor::shape);
        ensure!(shape.is_empty(), Runtime, "the value must have no dimensions, but has shape {shape:?}");
        pointwise!(masked_fill(x, mask, value) -> Promoted {
            common | ints | complex => if mask != T::default() { value } else { x },
        } backward(grad, result) {
            x: [mask] => mask.choose(0, grad),
            value: [mask] => mask.choose(grad, 0),
        })
        .apply_in(self.dtype(), dest, &[self.into(), mask.into(), value])
        // Programs count on being able to `view` it, whatever the input's order.
        .and_then(|result| if dest == Dest::New { result.contiguous() } else { Ok(result) })
    }

    /// The elements where `mask` is true, as a vector.
    #[op(function, method, exact_out)]
    fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        check_mask(mask)?;
        let shape = broadcast_shapes(self.shape(), mask.shape())?;
        self.expand(&shape)?.get(&[Index::Tensor(mask.expand(&shape)?)])
    }

    /// One row for each element that is not zero, holding its position.
    #[op(function, method)]
    fn argwhere(&self) -> Result<Tensor> {
        ensure!(
            self.device() != Device::Meta,
            NotImplemented,
            "the result's size depends on values, which a meta tensor lacks"
        );
        let mask = self.to_dtype(DType::Bool)?;
        apply(Positions { count: mask.sum()?.to_size()? }, &[&mask])
    }

    /// The positions of the elements that are not zero: as rows, or with `as_tuple` as one vector for each dimension.
    #[op(function, method, out, hidden)]
    fn nonzero(
        &self,
        #[keyword]
        #[default(false)]
        as_tuple: bool,
    ) -> Result<Value> {
        Ok(if as_tuple {
            Value::Tensors(Tensor::positions_where(self)?)
        } else {
            Value::Tensor(self.argwhere()?)
        })
    }

    /// The positions where `condition` is true, as one vector for each dimension.
    #[op(function, name = "where", hidden)]
    fn positions_where(condition: &Tensor) -> Result<Vec<Tensor>> {
        if condition.dim() == 0 { condition.unsqueeze(0)? } else { condition.clone() }
            .argwhere()?
            .unbind_with(1)
    }

    /// Zeroes what lies above a diagonal of each matrix.
    #[op(function, method, inplace, exact_out)]
    fn tril(&self, #[default(0)] diagonal: i64) -> Result<Tensor> {
        apply(Triangle { diagonal, lower: true }, &[self])
    }

    /// Zeroes what lies below a diagonal of each matrix.
    #[op(function, method, inplace, exact_out)]
    fn triu(&self, #[default(0)] diagonal: i64) -> Result<Tensor> {
        apply(Triangle { diagonal, lower: false }, &[self])
    }
}
