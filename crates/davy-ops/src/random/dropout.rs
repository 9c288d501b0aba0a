//! Dropout: a product with random factors, which drops the same units as PyTorch.

use davy_core::prelude::*;

use super::draw::{Distribution, draw};

/// Minus the value at which SELU saturates.
const SATURATION: f64 = 1.758_099_340_847_376_6;

/// What is dropped as one.
#[derive(Clone, Copy)]
enum Unit {
    Element,
    /// All that follows this many leading dimensions.
    Channel(usize),
}

fn check_probability(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), Runtime, "the probability of dropping must be from 0 to 1, not {p}");
    Ok(())
}

/// The forms in `nn.functional` refuse a probability with another class of error.
fn functional(p: f64) -> Result<f64> {
    check_probability(p).map(|()| p).map_err(|error| error.with_kind(ErrorKind::Value))
}

/// `kept` for each unit that stays, and zero for the others.
fn factors(input: &Tensor, unit: Unit, p: f64, kept: f64) -> Result<Tensor> {
    let (dtype, shape) = (input.dtype().real(), input.shape());
    ensure!(dtype.is_float(), Runtime, "the input must hold floats or complex numbers, not {dtype}");
    let factors = match unit {
        Unit::Element => input.zeros_like_with(dtype.into(), None),
        Unit::Channel(leading) => {
            ensure!(input.dim() >= leading, Runtime, "an input of shape {shape:?} has no channels to drop");
            input
                .new_zeros_with(&(leading..input.dim()).collect::<DimSet>().reduce(shape, true), dtype.into())
        }
    };
    draw(&factors?, Distribution::Bernoulli { p: 1.0 - p, hit: kept }, None, None)
}

fn times(input: &Tensor, factors: &Tensor, dest: Dest) -> Result<Tensor> {
    if dest == Dest::InPlace { input.mul_(factors) } else { input.mul(factors) }
}

/// The result if there is nothing to draw.
fn settled(input: &Tensor, p: f64, train: bool, dest: Dest) -> Result<Option<Tensor>> {
    check_probability(p)?;
    if p == 0.0 || !train || input.numel() == 0 {
        return Ok(Some(input.clone()));
    }
    (p == 1.0).then(|| times(input, &input.new_zeros(&[])?, dest)).transpose()
}

fn drop_units(input: &Tensor, unit: Unit, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
    if let Some(result) = settled(input, p, train, dest)? {
        return Ok(result);
    }
    // Dividing in the precision of the result gives PyTorch's last bit.
    let scale = if input.dtype().real() == DType::Float64 {
        1.0 / (1.0 - p)
    } else {
        (1.0 / (1.0 - p) as f32).into()
    };
    times(input, &factors(input, unit, p, scale)?, dest)
}

fn saturate_units(input: &Tensor, unit: Unit, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
    if let Some(result) = settled(input, p, train, dest)? {
        return Ok(result);
    }
    let scale = ((SATURATION * SATURATION * p + 1.0) * (1.0 - p)).sqrt().recip();
    let kept = factors(input, unit, p, 1.0)?;
    let shifts = kept.sub(1)?.mul_(SATURATION * scale)?.add_(SATURATION * scale * p)?;
    times(input, &kept.mul_(scale)?, dest)?.add_(&shifts)
}

/// Dropout. It draws from [`Generator::global`], and changes nothing outside training.
#[ops]
impl DropoutOps for Tensor {
    /// Zeroes each element with probability `p`, and divides the rest by `1 - p`.
    #[op(function, inplace_function)]
    fn dropout(&self, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
        drop_units(self, Unit::Element, p, train, dest)
    }

    /// As `dropout`, for whole channels of a batch.
    #[op(function, inplace_function)]
    fn feature_dropout(&self, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
        drop_units(self, Unit::Channel(2), p, train, dest)
    }

    /// Dropout for SELU networks, which keeps a mean of zero and a variance of one.
    #[op(function, inplace_function)]
    fn alpha_dropout(&self, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
        saturate_units(self, Unit::Element, p, train, dest)
    }

    /// As `alpha_dropout`, for whole channels of a batch.
    #[op(function, inplace_function)]
    fn feature_alpha_dropout(&self, p: f64, train: bool, dest: Dest) -> Result<Tensor> {
        saturate_units(self, Unit::Channel(2), p, train, dest)
    }

    /// Zeroes each element with probability `p`, and divides the rest by `1 - p`.
    #[op(functional, hidden, name = "dropout")]
    fn functional_dropout(
        &self,
        #[default(0.5)] p: f64,
        #[default(true)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        drop_units(self, Unit::Element, functional(p)?, training, inplace.into())
    }

    /// As `dropout`, for whole channels of an input of shape `(N, C, L)` or `(C, L)`.
    #[op(functional)]
    fn dropout1d(
        &self,
        #[default(0.5)] p: f64,
        #[default(true)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        let (p, rank) = (functional(p)?, self.dim());
        ensure!(
            matches!(rank, 2 | 3),
            Runtime,
            "the input must have 2 or 3 dimensions, not shape {:?}",
            self.shape()
        );
        drop_units(self, Unit::Channel(rank - 1), p, training, inplace.into())
    }

    /// As `dropout`, for whole channels of an input whose shape starts with `(N, C)`.
    #[op(functional)]
    fn dropout2d(
        &self,
        #[default(0.5)] p: f64,
        #[default(true)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        drop_units(self, Unit::Channel(2), functional(p)?, training, inplace.into())
    }

    /// As `dropout`, for whole channels of an input of shape `(N, C, D, H, W)` or `(C, D, H, W)`.
    #[op(functional)]
    fn dropout3d(
        &self,
        #[default(0.5)] p: f64,
        #[default(true)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        drop_units(
            self,
            Unit::Channel(if self.dim() == 5 { 2 } else { 1 }),
            functional(p)?,
            training,
            inplace.into(),
        )
    }

    /// Dropout for SELU networks, which keeps a mean of zero and a variance of one.
    #[op(functional, hidden, name = "alpha_dropout")]
    fn functional_alpha_dropout(
        &self,
        #[default(0.5)] p: f64,
        #[default(false)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        saturate_units(self, Unit::Element, functional(p)?, training, inplace.into())
    }

    /// As `alpha_dropout`, for whole channels of a batch.
    #[op(functional, hidden, name = "feature_alpha_dropout")]
    fn functional_feature_alpha_dropout(
        &self,
        #[default(0.5)] p: f64,
        #[default(false)] training: bool,
        #[default(false)] inplace: bool,
    ) -> Result<Tensor> {
        saturate_units(self, Unit::Channel(2), functional(p)?, training, inplace.into())
    }
}
