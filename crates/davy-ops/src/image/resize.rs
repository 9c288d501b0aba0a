//! Interpolation to another size.

use davy_core::prelude::*;
use davy_kernels::resample::{Filter, Stretch, resample, taps};

use crate::pooling::check_filled;
use crate::*;

/// Up to this sum of its sides, PyTorch finds nearest elements in `f32`, and ignores the factor of an
/// axis that stays or doubles.
const SMALL_IMAGE: usize = 128;

/// Outputs per input, or 0 if the sizes decide.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Factor(#[serde(with = "floats")] f64);

#[derive(Clone, Serialize, Deserialize)]
struct Resample {
    filter: Filter,
    aligned: bool,
    /// One for each of the last dimensions.
    factors: Vec<Factor>,
    /// The result's last dimensions.
    sizes: Shape,
    /// Whether this spreads a result back instead.
    transposed: bool,
}

impl Resample {
    fn stretches(&self, given: &[usize], made: &[usize], dtype: DType) -> Vec<Stretch> {
        let first = given.len() - self.factors.len();
        let (given, made) = (&given[first..], &made[first..]);
        let (from, to) = if self.transposed { (made, given) } else { (given, made) };
        let nearest = matches!(self.filter, Filter::Nearest | Filter::NearestExact);
        let small = nearest && to.len() == 2 && to[0] + to[1] <= SMALL_IMAGE;
        let single = match dtype {
            DType::Float64 => small,
            DType::UInt8 => nearest,
            _ => true,
        };
        let stretch = |((&input, &output), factor): ((&usize, &usize), &Factor)| {
            let whole = small && self.filter == Filter::Nearest && (output == input || output == 2 * input);
            Stretch {
                input,
                output,
                factor: if whole { 0.0 } else { factor.0 },
                aligned: self.aligned,
                single,
            }
        };
        from.iter().zip(to).zip(&self.factors).map(stretch).collect()
    }
}

#[typetag::serde(name = "resample")]
impl Primitive for Resample {
    fn name(&self) -> &'static str {
        if self.transposed { "interpolate_backward" } else { "interpolate" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let ([input], rank) = (inputs, self.factors.len()) else { bail!(Runtime, "there must be one input") };
        let (shape, dtype, sizes) = (input.shape(), input.dtype(), &self.sizes);
        ensure!(
            sizes.len() == rank && rank <= shape.len(),
            Runtime,
            "{shape:?} cannot be resized to {sizes:?}"
        );
        let positive = sizes.iter().all(|size| size.require_ge(1));
        ensure!(positive, Runtime, "the new sizes must be positive, not {sizes:?}");
        check_filled(input, rank)?;
        let takes_bytes = dtype == DType::UInt8 && !self.transposed;
        ensure!(
            dtype.is_float() || takes_bytes,
            NotImplemented,
            "the input must be floats or uint8, not {dtype}"
        );
        let finite = self.factors.iter().all(|factor| factor.0 == 0.0 || (1e-18..1e18).contains(&factor.0));
        ensure!(finite, Runtime, "a scale factor must be between 1e-18 and 1e18");
        Spec::new(dtype, [&shape[..shape.len() - rank], &sizes[..]].concat()).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let axes = self.stretches(inputs[0].sizes(), outputs[0].layout().sizes(), inputs[0].dtype());
        Ok(resample(&axes, self.filter, self.transposed, inputs[0], &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        if !call.dtype().is_float() && !matches!(self.filter, Filter::Nearest | Filter::NearestExact) {
            return hlo::inexpressible();
        }
        let (mut image, first) = (call.wide(0), call.shape().len() - self.factors.len());
        let known = |shape: &[Dim]| {
            shape[first..].iter().map(|size| Ok(size.known()? as usize)).collect::<Result<Vec<_>>>()
        };
        let axes = self.stretches(&known(&image.shape())?, &known(call.shape())?, call.dtype());
        for (at, size) in self.sizes.iter().enumerate() {
            let Some((inputs, weights)) = taps(&axes, at, self.filter, self.transposed)? else { continue };
            let (dim, shape) = (first + at, [size.clone(), Dim::from(inputs.len()).floor_div(size)]);
            let read =
                image.take(dim, &[call.builder.table(DType::Int64, &shape, bytemuck::cast_slice(&inputs))]);
            let weights =
                call.builder.table(DType::Float64, &shape, bytemuck::cast_slice(&weights)).to(image.dtype());
            let weights = weights.spread(&read.shape(), &[dim, dim + 1]);
            image = (read * weights)
                .when(weights.ne(0), 0)
                .fold(Fold::Sum, [dim + 1])
                .splice(dim + 1..dim + 2, &[]);
        }
        image.only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let sizes = call.shape(0)[call.shape(0).len() - self.sizes.len()..].into();
        let back = Resample { sizes, transposed: !self.transposed, ..self.clone() };
        Ok(smallvec![Some(apply(back, &[call.grad()])?)])
    }
}

/// `size * factor`, rounded down.
pub(crate) fn scaled_size(size: &Dim, factor: f64) -> Result<Dim> {
    ensure!(factor > 0.0 && factor.is_finite(), Runtime, "a size's factor must be positive, not {factor}");
    if let Some(size) = size.get() {
        return Ok(((size as f64 * factor) as i64).into());
    }
    let Some(parts) =
        (0..=16).map(|bits| 1_i32 << bits).find(|&parts| (factor * f64::from(parts)).fract() == 0.0)
    else {
        let message =
            error!(NotImplemented, "the size {size} varies, and cannot be scaled exactly by {factor}");
        return Err(message.hint("pass the new size instead"));
    };
    Ok((size * (factor * f64::from(parts)) as i64).floor_div(parts))
}

/// `None` stands for the mode "area", which is adaptive pooling.
fn filter_of(
    mode: &str,
    rank: usize,
    align_corners: Option<bool>,
    antialias: bool,
) -> Result<Option<Filter>> {
    let (plain, smooth, needed) = match mode {
        "nearest" => (Some(Filter::Nearest), None, rank),
        "nearest-exact" => (Some(Filter::NearestExact), None, rank),
        "area" => (None, None, rank),
        "inter-area" => (Some(Filter::Area), None, 2),
        "linear" => (Some(Filter::Linear), None, 1),
        "bilinear" => (Some(Filter::Linear), Some(Filter::SmoothLinear), 2),
        "trilinear" => (Some(Filter::Linear), None, 3),
        "bicubic" => (Some(Filter::Cubic), Some(Filter::SmoothCubic), 2),
        "lanczos" => (Some(Filter::Lanczos), Some(Filter::Lanczos), 2),
        _ => bail!(
            NotImplemented,
            "mode must be nearest, nearest-exact, linear, bilinear, trilinear, bicubic, lanczos, area or inter-area, not '{mode}'"
        ),
    };
    let aligns = matches!(plain, Some(Filter::Linear | Filter::Cubic));
    let allowed = aligns || align_corners.is_none() || (mode == "lanczos" && align_corners == Some(false));
    ensure!(allowed, Value, "only the linear and cubic modes take align_corners, but the mode is '{mode}'");
    ensure!(
        !antialias || (smooth.is_some() && rank == 2),
        Value,
        "antialias is for 4 dimensions and the modes bilinear, bicubic and lanczos, not {} and '{mode}'",
        rank + 2
    );
    ensure!(antialias || mode != "lanczos", Value, "the mode 'lanczos' needs antialias=True");
    ensure!(
        rank == needed,
        NotImplemented,
        "the mode '{mode}' needs {} dimensions, not {}",
        needed + 2,
        rank + 2
    );
    Ok(if antialias { smooth } else { plain })
}

/// Interpolation.
#[ops]
#[doc(hidden)]
impl ResizeOps for Tensor {
    /// Resizes the dimensions after the channels to `size`, or by `scale_factor`. Either has one entry for each.
    #[op(private)]
    fn interpolate(
        &self,
        size: Option<&[Dim]>,
        scale_factor: Option<&[f64]>,
        #[default("nearest")] mode: &str,
        align_corners: Option<bool>,
        #[default(false)] recompute_scale_factor: bool,
        #[default(false)] antialias: bool,
    ) -> Result<Tensor> {
        let shape = self.shape();
        ensure!(
            (3..=5).contains(&shape.len()),
            NotImplemented,
            "the input must have a batch, channels and 1 to 3 more dimensions, but has the shape {shape:?}"
        );
        let rank = shape.len() - 2;
        let filter = filter_of(mode, rank, align_corners, antialias)?;
        let mut factors = vec![Factor(0.0); rank];
        let sizes: Shape = match (size, scale_factor) {
            (Some(size), None) => {
                ensure!(
                    size.len() == rank,
                    Value,
                    "the shape {shape:?} needs {rank} new sizes, not {size:?}"
                );
                ensure!(
                    !recompute_scale_factor,
                    Value,
                    "recompute_scale_factor needs scale_factor, not size"
                );
                size.into()
            }
            (None, Some(given)) => {
                ensure!(
                    given.len() == rank,
                    Value,
                    "the shape {shape:?} needs {rank} factors, not {given:?}"
                );
                if !recompute_scale_factor {
                    factors = given.iter().copied().map(Factor).collect();
                }
                shape[2..]
                    .iter()
                    .zip(given)
                    .map(|(size, &factor)| scaled_size(size, factor))
                    .collect::<Result<_>>()?
            }
            _ => bail!(Value, "exactly one of size and scale_factor must be given"),
        };
        let Some(filter) = filter else {
            let sizes = sizes.iter().map(|size| size.known().map(Some)).collect::<Result<Vec<_>>>()?;
            return match rank {
                1 => self.adaptive_avg_pool1d(&sizes),
                2 => self.adaptive_avg_pool2d(&sizes),
                _ => self.adaptive_avg_pool3d(&sizes),
            };
        };
        check_filled(self, rank + 1)?;
        apply(
            Resample { filter, aligned: align_corners == Some(true), factors, sizes, transposed: false },
            &[self],
        )?
        .laid_out_like(&[self])
    }
}
