//! Tensors of evenly spaced values.

use davy_core::prelude::*;

use crate::ElementaryOps;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Spacing {
    Integers {
        start: i64,
        step: i64,
    },
    Reals {
        #[serde(with = "floats")]
        start: f64,
        #[serde(with = "floats")]
        step: f64,
    },
    /// The second half counts back from `end`, so that both ends are exact.
    Between {
        #[serde(with = "floats")]
        start: Complex64,
        #[serde(with = "floats")]
        end: Complex64,
    },
}

#[derive(Serialize, Deserialize)]
struct Sequence {
    len: Dim,
    spacing: Spacing,
    dtype: DType,
    device: Device,
}

fn sequence(len: Dim, spacing: Spacing, options: Options) -> Result<Tensor> {
    apply(Sequence { len, spacing, dtype: options.dtype(), device: options.device() }, &[])
}

fn generate<T: Element>(output: &mut ViewMut, value: impl Fn(usize) -> T + Sync) -> Result<()> {
    let fill = |start: usize, part: &mut [T]| {
        part.iter_mut().zip(start..).for_each(|(to, index)| *to = value(index))
    };
    pool::for_each_chunk(&mut output.overwrite::<T>()?, 1 << 16, fill);
    Ok(())
}

#[typetag::serde(name = "sequence")]
impl Primitive for Sequence {
    fn name(&self) -> &'static str {
        "arange"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [] = operands(inputs)?;
        ensure!(self.dtype != DType::Bool, NotImplemented, "this op is not defined for bool");
        Spec::new(self.dtype, shape![&self.len]).only()
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn cpu(&self, _: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (len, output) = (outputs[0].numel(), &mut outputs[0]);
        match self.spacing {
            Spacing::Integers { start, step } => {
                generate(output, |i| start.wrapping_add(step.wrapping_mul(i as i64)))
            }
            Spacing::Reals { start, step } => generate(output, |i| start + step * i as f64),
            Spacing::Between { start, end } => {
                let step = (end - start) / (len.max(2) - 1) as f64;
                generate(output, |i| {
                    if i < len / 2 || len == 1 {
                        start + step * i as f64
                    } else {
                        end - step * (len - 1 - i) as f64
                    }
                })
            }
        }
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        let (own, spacing): ([Scalar; 2], _) = match self.spacing {
            Spacing::Integers { start, step } => {
                ([start.into(), step.into()], Spacing::Integers { start: 0, step: 0 })
            }
            Spacing::Reals { start, step } => {
                ([start.into(), step.into()], Spacing::Reals { start: 0.0, step: 0.0 })
            }
            Spacing::Between { start, end } => (
                [start.into(), end.into()],
                Spacing::Between { start: Complex64::ZERO, end: Complex64::ZERO },
            ),
        };
        numbers.extend(own);
        Some(Box::new(Sequence { len: self.len.clone(), spacing, ..*self }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (at, start) = (call.builder.range(&self.len), call.numbers[0]);
        if !matches!(self.spacing, Spacing::Between { .. }) {
            return (start + call.numbers[1] * at).only();
        }
        let [start, end] = [0, 1]
            .map(|end| if self.dtype.is_complex() { call.numbers[end] } else { call.numbers[end].real() });
        let (step, left) = ((end - start) / &(&self.len - 1).max(1), at.alike(&self.len) - 1 - at);
        (start + step * at).when(at.lt(&self.len.floor_div(2).max(1)), end - step * left).only()
    }
}

fn check_end(end: Scalar, dtype: DType) -> Result<()> {
    if dtype.is_float() { end.check_fits(dtype) } else { Ok(()) }
}

fn number(end: Operand) -> Result<Scalar> {
    let Some(tensor) = end.tensor() else { return Ok(end.scalar().expect("it is no tensor")) };
    ensure!(tensor.dim() == 0, Runtime, "an end must have no dimensions, but has shape {:?}", tensor.shape());
    tensor.item()
}

/// Tensors of evenly spaced values.
#[ops]
impl RangeOps for Tensor {
    /// The numbers from 0 up to, but without, `end`.
    #[op(function, out)]
    fn arange(
        end: Scalar,
        #[keyword]
        #[default(1)]
        step: Scalar,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::arange_from_with(0, end, step, options)
    }

    /// The numbers from `start` up to, but without, `end`, `step` apart.
    #[op(function, out, name = "arange")]
    fn arange_from(
        start: Scalar,
        end: Scalar,
        #[default(1)] step: Scalar,
        options: Options,
    ) -> Result<Tensor> {
        let natural = promotion::result_type(&[start.into(), end.into(), step.into(), 0.into()]);
        let options = options.or_dtype(natural);
        ensure!(!natural.is_complex(), NotImplemented, "complex numbers have no order");
        let [first, last, stride] = [start, end, step].map(Scalar::to::<f64>);
        ensure!(stride != 0.0 && !stride.is_nan(), Runtime, "the step cannot be {step}");
        ensure!(
            first.is_finite() && last.is_finite(),
            Runtime,
            "the range from {start} to {end} must be finite"
        );
        ensure!(
            (last - first) * stride >= 0.0,
            Runtime,
            "a step of {step} does not lead from {start} to {end}"
        );
        let (len, spacing) = if natural.is_integer() {
            let [start, end, step] = [start, end, step].map(Scalar::to::<i64>);
            let len = i64::try_from(end.abs_diff(start).div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX);
            (len, Spacing::Integers { start, step })
        } else if options.dtype().is_integer() {
            (
                ((last - first) / stride).ceil() as i64,
                Spacing::Integers { start: start.to(), step: step.to() },
            )
        } else {
            (((last - first) / stride).ceil() as i64, Spacing::Reals { start: first, step: stride })
        };
        ensure!(len < i64::MAX, Runtime, "from {start} to {end} in steps of {step} are too many elements");
        sequence(len.into(), spacing, options)
    }

    /// The integers from 0 up to, but without, a size that is symbolic.
    #[op(function, hidden, name = "arange")]
    fn arange_to_size(
        end: Dim,
        #[keyword]
        #[default(1)]
        step: i64,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::arange_between_sizes_with(0, end, step, options)
    }

    /// The integers between two sizes, of which one is symbolic.
    #[op(function, hidden, name = "arange")]
    fn arange_between_sizes(
        start: Dim,
        end: Dim,
        #[default(1)] step: i64,
        options: Options,
    ) -> Result<Tensor> {
        ensure!(step != 0, Runtime, "the step cannot be 0");
        let span = (&end - &start) * step.signum();
        ensure!(span.require_ge(0), Runtime, "a step of {step} does not lead from {start} to {end}");
        let spacing = Spacing::Integers { start: start.get().unwrap_or(0), step };
        let mut values = apply(
            Sequence {
                len: span.ceil_div(step.saturating_abs()),
                spacing,
                dtype: DType::Int64,
                device: options.device(),
            },
            &[],
        )?;
        if start.get().is_none() {
            values = values.add(&Tensor::of_size(start, options.device())?)?;
        }
        values.to_dtype(options.dtype.unwrap_or(DType::Int64))
    }

    /// The integers below a size, which may be symbolic.
    #[op(hidden)]
    fn positions(len: Dim, device: Device) -> Result<Tensor> {
        let (spacing, options) =
            (Spacing::Integers { start: 0, step: 1 }, Options::new(DType::Int64, device));
        sequence(len, spacing, options)
    }

    /// `steps` numbers, evenly spaced from `start` to `end`.
    #[op(function, out)]
    fn linspace(start: Scalar, end: Scalar, steps: Dim, options: Options) -> Result<Tensor> {
        let natural = promotion::result_type(&[start.into(), end.into(), 0.0.into()]);
        let options = options.or_dtype(natural);
        let dtype = options.dtype();
        ensure!(dtype.is_complex() || !natural.is_complex(), Runtime, "complex ends do not fit {dtype}");
        [start, end].into_iter().try_for_each(|end| check_end(end, dtype))?;
        let [start, end] =
            [start, end].map(|end| if dtype.is_integer() { end.rounded(dtype) } else { end }.to());
        sequence(steps, Spacing::Between { start, end }, options)
    }

    /// `steps` powers of `base`, with exponents evenly spaced from `start` to `end`.
    #[op(function, out)]
    fn logspace(
        start: Scalar,
        end: Scalar,
        steps: Dim,
        #[default(10.0)] base: f64,
        options: Options,
    ) -> Result<Tensor> {
        let natural = promotion::result_type(&[start.into(), end.into(), 0.0.into()]);
        let wide = Options::new(promotion::promote(natural, DType::Float64), options.device());
        let dtype = options.dtype.unwrap_or(natural);
        ensure!(dtype.is_complex() || !natural.is_complex(), Runtime, "complex ends do not fit {dtype}");
        [start, end].into_iter().try_for_each(|end| check_end(end, dtype))?;
        let [start, end] = [start, end].map(|end| if dtype.is_integer() { end.rounded(dtype) } else { end });
        let exponents = Tensor::linspace_with(start, end, steps, wide)?;
        exponents.new_full(&[], base)?.pow(&exponents)?.to_dtype(dtype)
    }

    /// As `linspace`, between the numbers that tensors hold.
    #[op(function, out, hidden, name = "linspace")]
    fn linspace_of_tensors(start: Operand, end: Operand, steps: Dim, options: Options) -> Result<Tensor> {
        Tensor::linspace_with(number(start)?, number(end)?, steps, options)
    }

    /// As `logspace`, between the numbers that tensors hold.
    #[op(function, out, hidden, name = "logspace")]
    fn logspace_of_tensors(
        start: Operand,
        end: Operand,
        steps: Dim,
        #[default(10.0)] base: f64,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::logspace_with(number(start)?, number(end)?, steps, base, options)
    }

    /// As `arange`, but with `end` if a step lands on it, and in the default float type.
    #[op(function, out, hidden, name = "range")]
    fn range_through(start: f64, end: f64, #[default(1.0)] step: f64, options: Options) -> Result<Tensor> {
        let steps = (end - start) / step;
        let leads = steps >= 0.0 && steps < i64::MAX as f64 && step.is_finite();
        ensure!(leads, Runtime, "a step of {step} does not lead from {start} to {end}");
        sequence(Dim::from(steps as i64) + 1, Spacing::Reals { start, step }, options)
    }

    /// A matrix of `n` rows and `m` columns with ones on its diagonal.
    #[op(function, out)]
    fn eye(n: Dim, m: Option<Dim>, options: Options) -> Result<Tensor> {
        let matrix = Tensor::zeros_with(shape![&n, m.as_ref().unwrap_or(&n)], options)?;
        matrix.diagonal()?.fill_(1)?;
        Ok(matrix)
    }
}
