//! Joining tensors along a dimension, and cutting them apart.

use davy_kernels::copy::copy;

use crate::prelude::*;

#[derive(Serialize, Deserialize)]
struct Cat {
    dim: usize,
    dtype: DType,
}

#[typetag::serde(name = "cat")]
impl Primitive for Cat {
    fn name(&self) -> &'static str {
        "cat"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.first().is_some_and(|first| self.dim < first.dim()))?;
        let (first, dim) = (inputs[0].shape(), self.dim);
        let mut shape = Shape::from(first);
        for other in inputs[1..].iter().map(|input| input.shape()) {
            let fits = other.len() == first.len()
                && (0..first.len()).all(|d| d == dim || first[d].require_eq(&other[d]));
            ensure!(
                fits,
                Runtime,
                "shapes must agree apart from dimension {dim}, but got {first:?} and {other:?}"
            );
            shape[dim] = &shape[dim] + &other[dim];
        }
        let spec = Spec::new(self.dtype, shape);
        if inputs.iter().all(|input| input.channels_last_format().is_some()) {
            spec.channels_last()
        } else {
            spec
        }
        .only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (layout, dtype) = (outputs[0].layout(), self.dtype);
        let (bytes, mut start) = (outputs[0].data::<u8>(), 0);
        for input in inputs.iter().filter(|input| input.numel() > 0) {
            let size = input.sizes()[self.dim];
            copy(&mut ViewMut::new(&mut bytes[start..], &layout.shortened(self.dim, size), dtype), *input);
            start += size * layout.strides()[self.dim] * dtype.size();
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let parts = call.inputs.iter().filter(|part| part.numel() != 0).map(|part| part.to(self.dtype));
        Array::cat(&Vec::from_iter(parts), self.dim).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let sizes = (0..call.input_count()).map(|input| call.shape(input)[self.dim].clone()).collect();
        Ok(apply_many(Split { dim: self.dim, sizes, unbinds: false }, &[call.grad()])?
            .into_iter()
            .map(Some)
            .collect())
    }
}

/// One node for all the pieces, so that the backward pass is one `cat`.
#[derive(Serialize, Deserialize)]
struct Split {
    dim: usize,
    sizes: Vec<Dim>,
    /// Whether the pieces, each of size 1, lose the dimension.
    unbinds: bool,
}

#[typetag::serde(name = "split")]
impl Primitive for Split {
    fn name(&self) -> &'static str {
        if self.unbinds { "unbind" } else { "split" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let mut rest = inputs[0].geometry();
        let piece = |size: &Dim| {
            let mut piece = rest.clone();
            piece.shape[self.dim] = size.clone();
            rest.offset = &rest.offset + size * &rest.strides[self.dim];
            if self.unbinds {
                piece.remove(self.dim);
            }
            Spec::view(inputs[0].dtype(), &piece)
        };
        Ok(self.sizes.iter().map(piece).collect())
    }

    fn is_view(&self) -> bool {
        true
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let grads =
            (0..self.sizes.len()).map(|output| call.grad_or_zeros(output)).collect::<Result<Vec<_>>>()?;
        call.each(|_| {
            if self.unbinds {
                Tensor::stack_with(&grads, self.dim as i64)
            } else {
                Tensor::cat_with(&grads, self.dim as i64)
            }
        })
    }
}

/// The most pieces that one call makes.
const MAX_PIECES: i64 = 1 << 26;
/// About what a piece costs, with its Python object, even when it has no elements.
const PIECE_BYTES: usize = 1024;

/// Refuses more pieces than there is memory for.
pub fn piece_count(count: &Dim) -> Result<usize> {
    let Some(count) = count.get() else {
        return Err(error!(Runtime, "the number of pieces must be fixed, but is {count}")
            .hint("give a list of sizes, or cut along a dimension whose size is fixed"));
    };
    ensure!(count <= MAX_PIECES, Runtime, "{count} pieces are more than the limit of {MAX_PIECES}");
    crate::require_room(count as usize, PIECE_BYTES)?;
    Ok(count as usize)
}

fn split(input: &Tensor, dim: usize, sizes: Vec<Dim>, unbinds: bool) -> Result<Vec<Tensor>> {
    if sizes.is_empty() {
        Ok(Vec::new())
    } else {
        Ok(apply_many(Split { dim, sizes, unbinds }, &[input])?.into_vec())
    }
}

/// `count` pieces of `size`, and the last of what is left.
fn split_evenly(input: &Tensor, dim: usize, size: &Dim, count: usize) -> Result<Vec<Tensor>> {
    let last = &input.shape()[dim] - size * (count - 1);
    split(input, dim, std::iter::repeat_n(size.clone(), count - 1).chain([last]).collect(), false)
}

fn split_axis(input: &Tensor, dim: i64) -> Result<usize> {
    ensure!(input.dim() > 0, Runtime, "a tensor with no dimensions cannot be split");
    input.axis(dim)
}

#[ops]
impl Tensor {
    /// Joins tensors along an existing dimension.
    #[op(function, out, alias = "concat", alias = "concatenate")]
    fn cat(tensors: &[Tensor], #[default(0)] dim: i64) -> Result<Tensor> {
        let Some(dtype) = tensors.iter().map(Tensor::dtype).reduce(promotion::promote) else {
            bail!(Value, "there must be at least one tensor to join");
        };
        if let Some(index) = tensors.iter().position(|tensor| tensor.dim() == 0) {
            return Err(error!(Runtime, "tensor {index} has no dimension to join along").hint("use stack()"));
        }
        // A tensor of shape [0] joins with any other.
        let parts: Vec<_> = tensors.iter().filter(|tensor| tensor.shape() != shape![0]).collect();
        match parts.first() {
            Some(first) => apply(Cat { dim: first.axis(dim)?, dtype }, &parts),
            None => apply(Cat { dim: 0, dtype }, &tensors.iter().collect::<Vec<_>>()),
        }
    }

    /// Joins tensors of one shape along a new dimension.
    #[op(function, out)]
    fn stack(tensors: &[Tensor], #[default(0)] dim: i64) -> Result<Tensor> {
        ensure!(!tensors.is_empty(), Runtime, "there must be at least one tensor to join");
        let widen = |(index, tensor): (usize, &Tensor)| {
            let (first, own) = (tensors[0].shape(), tensor.shape());
            ensure!(
                Dim::require_all_eq(first, own),
                Runtime,
                "shapes must be equal, but tensor 0 has {first:?} and tensor {index} has {own:?}"
            );
            tensor.unsqueeze(dim)
        };
        Tensor::cat_with(&tensors.iter().enumerate().map(widen).collect::<Result<Vec<_>>>()?, dim)
    }

    /// Cuts into views of `split_size` along `dim`; the last may be smaller.
    #[op(function, method, alias = "unsafe_split")]
    fn split(&self, split_size: Dim, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
        let dim = split_axis(self, dim)?;
        let total = &self.shape()[dim];
        if *total == 0 && split_size.require_ge(0) {
            return split(self, dim, vec![total.clone()], false);
        }
        ensure!(split_size.require_ge(1), Runtime, "split_size must be positive, not {split_size}");
        let divides = total.modulo(&split_size) == 0;
        let count =
            piece_count(&if divides { total.floor_div(&split_size) } else { total.ceil_div(&split_size) })?;
        split_evenly(self, dim, &split_size, count)
    }

    /// Cuts into views of the given sizes along `dim`.
    #[op(function, method, alias = "split", alias = "unsafe_split_with_sizes")]
    fn split_with_sizes(
        &self,
        #[name("split_size")] sizes: &[Dim],
        #[default(0)] dim: i64,
    ) -> Result<Vec<Tensor>> {
        let dim = split_axis(self, dim)?;
        let total = &self.shape()[dim];
        let fits = sizes.iter().all(|size| size.require_ge(0))
            && sizes.iter().fold(Dim::from(0), |sum, size| sum + size).require_eq(total);
        ensure!(
            fits,
            Runtime,
            "the sizes {sizes:?} must be non-negative and add up to {total}, the size of dimension {dim}"
        );
        split(self, dim, sizes.to_vec(), false)
    }

    /// Cuts into at most `chunks` views of one size along `dim`; the last may be smaller.
    #[op(function, method, alias = "unsafe_chunk")]
    fn chunk(&self, chunks: i64, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
        let axis = split_axis(self, dim)?;
        ensure!(chunks > 0, Runtime, "chunks must be positive, not {chunks}");
        let total = &self.shape()[axis];
        let size = total.ceil_div(chunks);
        // The last piece is empty only if all are.
        if (&size * (chunks - 1) + total.min(1)).require_le(total) {
            split_evenly(self, axis, &size, piece_count(&chunks.into())?)
        } else {
            self.split_with(size, dim)
        }
    }

    /// All slices along `dim`, as views without that dimension.
    #[op(function, method)]
    fn unbind(&self, #[default(0)] dim: i64) -> Result<Vec<Tensor>> {
        let dim = self.axis(dim)?;
        split(self, dim, vec![1.into(); piece_count(&self.shape()[dim])?], true)
    }
}
