//! Running sums, products and extremes, and differences.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::prelude::*;
use davy_kernels::reduce::End;
use davy_kernels::scan::{self, Step};

use crate::ElementaryOps;
use crate::forms::choosing::is_beyond;
use crate::forms::functions::log_of_sum;
use crate::reduce::{apply_pair, lines_along, return_to_indices};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Total {
    Sum,
    Product,
    /// `total = factor * total + term`, from two inputs. It is the derivative of a product, and its own.
    Recurrence,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Scan {
    total: Total,
    dim: usize,
    reverse: bool,
}

impl Scan {
    fn with(self, total: Total) -> Scan {
        Scan { total, ..self }
    }

    fn reversed(self) -> Scan {
        Scan { reverse: !self.reverse, ..self }
    }

    /// For each element, the one that this scan meets just before it; `first` where there is none.
    fn previous(self, input: &Tensor, first: impl Into<Scalar>) -> Result<Tensor> {
        if input.numel() == 0 {
            return Ok(input.clone());
        }
        let one_wide = DimSet::from_iter([self.dim]).reduce(input.shape(), true);
        let mut parts = [input.new_full(&one_wide, first)?, input.clone()];
        if self.reverse {
            parts.reverse();
        }
        let dim = self.dim as i64;
        Tensor::cat_with(&parts, dim)?.narrow(dim, i64::from(self.reverse), &input.shape()[self.dim])
    }
}

/// The elements in the order that a scan meets them, or its results back in theirs.
fn in_turn(array: Array, dim: usize, reverse: bool) -> Array {
    if reverse { array.at_least_vector().flip(&[dim]) } else { array.at_least_vector() }
}

#[typetag::serde(name = "scan")]
impl Primitive for Scan {
    fn name(&self) -> &'static str {
        ["cumsum", "cumprod", "recurrence"][self.total as usize]
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let count = if let Total::Recurrence = self.total { 2 } else { 1 };
        let [input] = first_operands(inputs, count..=count)?;
        ensure_suited(
            inputs,
            has_dim(input, self.dim) && may_match(input.shape(), inputs[count - 1].shape()),
        )?;
        ensure!(input.dtype() != DType::Bool, NotImplemented, "running totals cannot be bools");
        Spec::like(input).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let extents = lines_along(inputs[0].sizes(), self.dim);
        with_lane!(inputs[0].dtype(), T => {
            let (first, second) = (inputs[0].dense::<T>()?, inputs.get(1).map(View::dense::<T>).transpose()?);
            let step = match self.total {
                Total::Sum => Step::Add(cast_slice(&first)),
                Total::Product => Step::Multiply(cast_slice(&first)),
                Total::Recurrence => Step::MultiplyAdd(cast_slice(&first), cast_slice(second.as_deref().unwrap_or_default())),
            };
            scan::scan(step, T::DTYPE, extents, self.reverse, cast_slice_mut(&mut outputs[0].overwrite::<T>()?));
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (dim, turned) = (self.dim, |array| in_turn(array, self.dim, self.reverse));
        let first = turned(call.wide(0));
        turned(match self.total {
            Total::Sum => first.running(Fold::Sum, dim),
            Total::Product => first.running(Fold::Product, dim),
            Total::Recurrence => call
                .builder
                .scan(&[first, turned(call.wide(1))], dim, &|a, b| vec![a[0] * b[0], b[0] * a[1] + b[1]])[1],
        })
        .only()
    }

    fn saves(&self, _: Needs) -> Saves {
        (Saves::input(0) | Saves::OUTPUTS).when(!matches!(self.total, Total::Sum))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let back = self.reversed();
        let start = match self.total {
            _ if call.shape(0).is_empty() => return call.each(|_| Ok(call.grad().clone())),
            Total::Sum => return call.each(|_| apply(back, &[call.grad()])),
            Total::Product => 1,
            Total::Recurrence => 0,
        };
        // How much each total matters, through itself and all later ones. Nothing is divided, so zeros do no harm.
        let factors = back.previous(&call.input(0).conj()?, 0)?;
        let weights = apply(back.with(Total::Recurrence), &[&factors, call.grad()])?;
        call.each(|input| match input {
            0 => weights.mul(&self.previous(call.output(0), start)?.conj()?),
            _ => Ok(weights.clone()),
        })
    }
}

/// For each element, the product of the others in its line along `dim`.
pub(crate) fn products_of_others(input: &Tensor, dim: usize) -> Result<Tensor> {
    let forward = Scan { total: Total::Product, dim, reverse: false };
    let before = |scan: Scan| apply(scan, &[&scan.previous(input, 1)?]);
    before(forward)?.mul(&before(forward.reversed())?)
}

fn running(total: Total, input: &Tensor, dim: i64, dtype: Option<DType>) -> Result<Tensor> {
    let op = Scan { total, dim: wrap_dim(dim, input.dim())?, reverse: false };
    apply(op, &[&input.to_dtype(dtype.unwrap_or(promotion::widened(input.dtype())))?])
}

/// The logarithm of the running sum of exponentials.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LogScan {
    dim: usize,
    reverse: bool,
}

#[typetag::serde(name = "log_scan")]
impl Primitive for LogScan {
    fn name(&self) -> &'static str {
        "logcumsumexp"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, has_dim(input, self.dim))?;
        let dtype = input.dtype();
        ensure!(dtype.is_float_or_complex(), NotImplemented, "the input must hold floats, not {dtype}");
        Spec::like(input).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let extents = lines_along(inputs[0].sizes(), self.dim);
        with_lane!(promotion::promote(inputs[0].dtype(), DType::Float64), T => {
            let (input, mut output) = (inputs[0].dense::<T>()?, outputs[0].overwrite::<T>()?);
            scan::log_scan(cast_slice(&input), T::DTYPE, extents, self.reverse, cast_slice_mut(&mut output));
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let turned = |array| in_turn(array, self.dim, self.reverse);
        turned(call.builder.scan(&[turned(call.wide(0))], self.dim, &|a, b| vec![log_of_sum(a[0], b[0])])[0])
            .only()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::OUTPUTS
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (input, result) = (call.input(0), call.output(0));
        if input.dim() == 0 {
            return call.each(|_| Ok(call.grad().clone()));
        }
        // Each total hands its weight to the one before, scaled by their ratio, which cannot overflow.
        let back = Scan { total: Total::Recurrence, dim: self.dim, reverse: !self.reverse };
        let ratios = result.sub(&back.previous(result, f64::INFINITY)?)?.exp()?.conj()?;
        let weights = apply(back, &[&ratios, call.grad()])?;
        call.each(|_| weights.mul(&input.sub(result)?.exp()?.conj()?))
    }
}

#[derive(Serialize, Deserialize)]
struct RunningExtreme {
    end: End,
    dim: usize,
}

#[typetag::serde(name = "running_extreme")]
impl Primitive for RunningExtreme {
    fn name(&self) -> &'static str {
        ["cummin", "cummax"][self.end as usize]
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        ensure_suited(inputs, has_dim(input, self.dim))?;

        ensure!(!input.dtype().is_complex(), NotImplemented, "{} numbers have no order", input.dtype());
        Ok(smallvec![Spec::like(input), Spec::new(DType::Int64, input.shape())])
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let ([values, indices], input) = (outputs, inputs[0]) else { unreachable!("there are two outputs") };
        let extents = lines_along(input.sizes(), self.dim);
        with_lane!(input.dtype(), T => {
            let (input, mut values) = (input.dense::<T>()?, values.overwrite::<T>()?);
            scan::running_extreme(self.end, cast_slice(&input), T::DTYPE, extents, cast_slice_mut(&mut values), indices.data());
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let input = call.wide(0).at_least_vector();
        Ok(call.builder.scan(&[input, input.positions(self.dim)], self.dim, &|earlier, later| {
            let wins =
                later[0].is_nan() | later[0].eq(earlier[0]) | is_beyond(self.end, later[0], earlier[0]);
            vec![later[0].when(wins, earlier[0]), later[1].when(wins, earlier[1])]
        }))
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::output(1)
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        return_to_indices(call, self.dim)
    }
}

/// Running sums, products and extremes, and differences.
#[ops]
impl ScanOps for Tensor {
    /// The sum so far at each element along `dim`.
    #[op(function, method, inplace, out)]
    fn cumsum(&self, dim: i64, #[keyword] dtype: Option<DType>) -> Result<Tensor> {
        running(Total::Sum, self, dim, dtype)
    }

    /// The product so far at each element along `dim`.
    #[op(function, method, inplace, out)]
    fn cumprod(&self, dim: i64, #[keyword] dtype: Option<DType>) -> Result<Tensor> {
        running(Total::Product, self, dim, dtype)
    }

    /// `logsumexp` of the elements so far at each element along `dim`.
    #[op(function, method, exact_out)]
    fn logcumsumexp(&self, dim: i64) -> Result<Tensor> {
        apply(LogScan { dim: wrap_dim(dim, self.dim())?, reverse: false }, &[self])
    }

    /// The greatest so far at each element along `dim`, and where it last occurred.
    #[op(function, method, exact_out, returns(values, indices))]
    fn cummax(&self, dim: i64) -> Result<(Tensor, Tensor)> {
        apply_pair(RunningExtreme { end: End::Max, dim: wrap_dim(dim, self.dim())? }, &[self])
    }

    /// The least so far at each element along `dim`, and where it last occurred.
    #[op(function, method, exact_out, returns(values, indices))]
    fn cummin(&self, dim: i64) -> Result<(Tensor, Tensor)> {
        apply_pair(RunningExtreme { end: End::Min, dim: wrap_dim(dim, self.dim())? }, &[self])
    }

    /// Subtracts from each element along `dim` the one before it, `n` times over, after joining
    /// `prepend` and `append` to the ends. Bools give whether they differ.
    #[op(function, method, out)]
    fn diff(
        &self,
        #[default(1)] n: i64,
        #[default(-1)] dim: i64,
        prepend: Option<&Tensor>,
        append: Option<&Tensor>,
    ) -> Result<Tensor> {
        ensure!(self.dim() > 0, Runtime, "the input needs at least one dimension");
        ensure!(n >= 0, Runtime, "n must be zero or more, not {n}");
        let across = DimSet::new(&[dim], self.dim())?;
        for end in [prepend, append].into_iter().flatten() {
            let fits = end.dim() == self.dim()
                && Dim::require_all_eq(
                    &across.reduce(end.shape(), false),
                    &across.reduce(self.shape(), false),
                );
            ensure!(
                fits,
                Runtime,
                "shape {:?} cannot be joined to {:?} along dimension {dim}",
                end.shape(),
                self.shape()
            );
        }
        if n == 0 {
            return self.copy();
        }
        let parts: Vec<Tensor> = [prepend, Some(self), append].into_iter().flatten().cloned().collect();
        let mut result = if parts.len() == 1 { self.clone() } else { Tensor::cat_with(&parts, dim)? };
        if result.numel() == 0 || result.size(dim)?.surely_le(n) {
            return result.slice(dim, n, i64::MAX)?.copy();
        }
        // Without values one round gives the same result, and `n` may be vast.
        let (rounds, step) = if result.device() == Device::Meta { (1, n) } else { (n, 1) };
        for _ in 0..rounds {
            let (later, earlier) = (result.slice(dim, step, i64::MAX)?, result.slice(dim, 0, -step)?);
            result = if result.dtype() == DType::Bool { later.ne(&earlier) } else { later.sub(&earlier) }?;
        }
        Ok(result)
    }
}
