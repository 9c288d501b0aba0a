//! The lengths of vectors, and the norms of matrices.

use bytemuck::cast_slice_mut;
use davy_core::ops::sum::Arranged;
use davy_core::prelude::*;
use davy_kernels::reduce;

use crate::reduce::Over;
use crate::*;

/// The derivative of a root is taken to be zero where the root is.
pub(super) fn divide_unless_zero(grad: &Tensor, root: &Tensor) -> Result<Tensor> {
    let zero = root.eq(0)?;
    zero.choose(0, &grad.div(&zero.choose(1, root)?)?)
}

/// The Euclidean length, with no temporary.
#[derive(Serialize, Deserialize)]
struct Length(Over);

#[typetag::serde(name = "length")]
impl Primitive for Length {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.0.operand(inputs)?;
        ensure_suited(inputs, input.dtype().is_float())?;
        self.0.spec(input, input.dtype()).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.0.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, dtype) = (Arranged::new(inputs[0], self.0.dims)?, inputs[0].dtype());
        with_real!(dtype.lane(), T => {
            let mut lengths = outputs[0].overwrite::<T>()?;
            reduce::sum_squares(input.bytes(), dtype, input.extents, cast_slice_mut(&mut lengths))?;
            lengths.iter_mut().for_each(|length| *length = length.sqrt());
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.wide(0).square().sum(self.0.dims).sqrt().only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        // The quotient by a tiny length would overflow a narrow float.
        let factor = divide_unless_zero(&call.grad().to_dtype(call.dtype(0).lane())?, call.output(0))?;
        call.each(|_| call.input(0).mul(&self.0.restore(&factor, call)?))
    }
}

/// The norm of order 1, with no temporary.
#[derive(Serialize, Deserialize)]
struct MagnitudeSum(Over);

#[typetag::serde(name = "magnitude_sum")]
impl Primitive for MagnitudeSum {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let input = self.0.operand(inputs)?;
        ensure!(
            input.dtype().is_float(),
            NotImplemented,
            "the input must hold floats, not {}",
            input.dtype()
        );
        self.0.spec(input, input.dtype()).only()
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        self.0.tiling(ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (input, dtype) = (Arranged::new(inputs[0], self.0.dims)?, inputs[0].dtype());
        with_real!(dtype.lane(), T => {
            let mut sums = outputs[0].overwrite::<T>()?;
            reduce::sum_magnitudes(input.bytes(), dtype, input.extents, cast_slice_mut(&mut sums))?;
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.wide(0).abs().sum(self.0.dims).only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| call.input(0).sign()?.mul(&self.0.restore(call.grad(), call)?))
    }
}

/// `x` to the power `p`, with a derivative of zero where `x` is zero.
fn power_flat_at_zero(x: &Tensor, p: f64) -> Result<Tensor> {
    let zero = x.eq(0)?;
    zero.choose(0f64.powf(p), &zero.choose(1, x)?.pow(p)?)
}

/// The input in the type in which its norm is computed.
fn converted(input: &Tensor, dtype: Option<DType>) -> Result<Tensor> {
    let own = input.dtype();
    ensure!(own.is_float_or_complex(), NotImplemented, "a norm needs floats or complex numbers, not {own}");
    let dtype = dtype.unwrap_or(own);
    let fits = dtype.is_complex() == own.is_complex() && promotion::promote(own, dtype) == dtype;
    ensure!(
        fits,
        Runtime,
        "dtype must be of the same kind as the input's {own} and no narrower, not {dtype}"
    );
    input.to_dtype(dtype)
}

fn vector_norm(input: &Tensor, p: f64, dim: Option<&[i64]>, keepdim: bool) -> Result<Tensor> {
    let over = Over::new(input, dim, keepdim)?;
    if p < 0.0 || p.is_infinite() {
        over.require_elements(input).map_err(|error| error.with_kind(ErrorKind::Runtime))?;
    }
    let sum = |terms: &Tensor| terms.sum_with(dim, keepdim, None);
    let alone = over.dims.count(input.shape()) == 1;
    match p {
        0.0 => {
            let counts = pointwise!(#[key = "one_unless_zero"] norm(x) -> Promoted { real => T::from(x != 0.0) } backward(grad, result) {});
            sum(&counts.call([(&input.abs()?).into()])?)
        }
        1.0 if input.dtype().is_float() => apply(MagnitudeSum(over), &[input]),
        _ if p == 1.0 || alone => sum(&input.abs()?),
        2.0 if input.dtype().is_float() => apply(Length(over), &[input]),
        2.0 => apply(Length(over), &[&input.abs()?]),
        f64::INFINITY => input.abs()?.amax_with(dim, keepdim),
        f64::NEG_INFINITY => input.abs()?.amin_with(dim, keepdim),
        _ => {
            let dtype = input.dtype().real();
            let powers = power_flat_at_zero(&input.abs()?.to_dtype(dtype.lane())?, p)?;
            power_flat_at_zero(&sum(&powers)?, p.recip())?.to_dtype(dtype)
        }
    }
}

/// The order of a matrix norm.
#[derive(Clone, Copy)]
enum Order<'a> {
    Number(f64),
    Named(&'a str),
}

fn matrix_norm(input: &Tensor, order: Order, dim: &[i64], keepdim: bool) -> Result<Tensor> {
    ensure!(input.dim() >= 2, Runtime, "a matrix has at least 2 dimensions, not shape {:?}", input.shape());
    let &[rows, columns] = dim else { bail!(Runtime, "a matrix norm takes 2 dimensions, not {dim:?}") };
    let over = Over::new(input, Some(dim), keepdim)?;
    let (p, summed) = match order {
        Order::Named("fro") => return vector_norm(input, 2.0, Some(dim), keepdim),
        Order::Named("nuc") | Order::Number(2.0 | -2.0) => {
            let values = input.movedim(dim, &[-2, -1])?.svdvals()?;
            let norms = match order {
                Order::Number(-2.0) => values.amin_with(Some(&[-1]), false),
                Order::Number(_) if *values.size(-1)? != 0 => values.amax_with(Some(&[-1]), false),
                _ => values.sum_with(Some(&[-1]), false, None),
            };
            return norms?.reshape(&over.dims.reduce(input.shape(), keepdim));
        }
        Order::Number(p @ (1.0 | -1.0)) => (p, rows),
        Order::Number(p) if p.is_infinite() => (p, columns),
        Order::Number(p) => bail!(Runtime, "there is no matrix norm of order {p}"),
        Order::Named(name) => bail!(Runtime, "a named norm is 'fro' or 'nuc', not '{name}'"),
    };
    let sums = vector_norm(input, 1.0, Some(&[summed]), true)?;
    match p > 0.0 {
        true if over.dims.count(sums.shape()) == 0 => sums.sum_with(Some(dim), keepdim, None),
        true => sums.amax_with(Some(dim), keepdim),
        false => sums.amin_with(Some(dim), keepdim),
    }
}

/// The dimensions that `linalg.norm` reduces when it is given an order.
fn dims_for_order<'a>(input: &Tensor, dim: Option<&'a [i64]>) -> Result<&'a [i64]> {
    let dims = dim.or([0, 1].get(..input.dim())).filter(|dims| matches!(dims.len(), 1 | 2));
    dims.ok_or_else(|| {
        error!(
            Runtime,
            "the norm must be over 1 or 2 dimensions, not {}",
            dim.map_or(input.dim(), <[i64]>::len)
        )
    })
}

fn real_order(ord: Scalar) -> Result<f64> {
    ensure!(!ord.dtype().is_complex(), Runtime, "the order must be real, not {ord}");
    Ok(ord.to())
}

/// The lengths of vectors, and the norms of matrices.
#[ops]
impl VectorNormOps for Tensor {
    /// `sum(abs(x) ** ord) ** (1 / ord)` along `dim`, or over all the elements. An `ord` of 0 counts those
    /// that are not zero, and an infinite one takes the greatest or least magnitude.
    #[op(linalg, exact_out)]
    fn vector_norm(
        &self,
        #[default(2)] ord: Scalar,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        vector_norm(&converted(self, dtype)?, real_order(ord)?, dim, keepdim)
    }

    /// The vector norm of order `p`, by default 2, along `dim` or over all the elements.
    #[op(function, method, exact_out)]
    fn norm(
        &self,
        p: Option<Scalar>,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        self.vector_norm_with(p.unwrap_or(2.into()), dim, keepdim, dtype)
    }

    /// With a `p` of "fro", the Euclidean norm; with "nuc", the sum of the singular values.
    #[op(function, method, exact_out, hidden, name = "norm")]
    fn named_norm(
        &self,
        p: &str,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        match (p, dim) {
            ("fro", None | Some([] | [_])) => self.norm_with(None, dim, keepdim, dtype),
            _ => self.named_matrix_norm_with(p, dim, keepdim, dtype),
        }
    }

    /// A vector norm over one dimension, or a matrix norm over two. With no `ord` it is Euclidean.
    #[op(linalg, exact_out, hidden, name = "norm")]
    fn vector_or_matrix_norm(
        &self,
        ord: Option<Scalar>,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        let dim = if ord.is_some() || dim.is_some() { Some(dims_for_order(self, dim)?) } else { None };
        match (ord, dim) {
            (Some(ord), Some(dim @ [_, _])) => {
                matrix_norm(&converted(self, dtype)?, Order::Number(real_order(ord)?), dim, keepdim)
            }
            _ => self.norm_with(ord, dim, keepdim, dtype),
        }
    }

    /// With an `ord` of "fro" or "nuc", the Frobenius or the nuclear norm of matrices.
    #[op(linalg, exact_out, hidden, name = "norm")]
    fn named_matrix_norm(
        &self,
        ord: &str,
        dim: Option<&[i64]>,
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        matrix_norm(&converted(self, dtype)?, Order::Named(ord), dims_for_order(self, dim)?, keepdim)
    }

    /// With an `ord` of "fro" or "nuc", the Frobenius or the nuclear norm of each matrix.
    #[op(linalg, exact_out, name = "matrix_norm", hidden)]
    fn named_norm_of_matrices(
        &self,
        #[default("fro")] ord: &str,
        #[default(&[-2, -1])] dim: &[i64],
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        matrix_norm(&converted(self, dtype)?, Order::Named(ord), dim, keepdim)
    }

    /// Each matrix's greatest sum of magnitudes in a column (`ord` 1) or row (infinity), or its greatest
    /// singular value (2). A negative `ord` takes the least.
    #[op(linalg, exact_out)]
    fn matrix_norm(
        &self,
        ord: Scalar,
        #[default(&[-2, -1])] dim: &[i64],
        #[default(false)] keepdim: bool,
        #[keyword] dtype: Option<DType>,
    ) -> Result<Tensor> {
        matrix_norm(&converted(self, dtype)?, Order::Number(real_order(ord)?), dim, keepdim)
    }

    /// The sum of the singular values of the matrices in `dim`.
    #[op(function, exact_out, hidden)]
    fn nuclear_norm(&self, dim: Option<&[i64]>, #[default(false)] keepdim: bool) -> Result<Tensor> {
        self.named_matrix_norm_with("nuc", dim, keepdim, None)
    }

    /// The Euclidean norm over one or two dimensions.
    #[op(function, exact_out, hidden)]
    fn frobenius_norm(&self, dim: &[i64], #[default(false)] keepdim: bool) -> Result<Tensor> {
        self.named_norm_with("fro", Some(dim), keepdim, None)
    }

    /// The vector norm of order `p` of the difference from `other`.
    #[op(function, method)]
    fn dist(&self, other: &Tensor, #[default(2)] p: Scalar) -> Result<Tensor> {
        self.sub(other)?.norm_with(Some(p), None, false, None)
    }
}
