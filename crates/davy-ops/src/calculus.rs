//! Slopes and areas, estimated from samples.

use davy_core::prelude::*;

use crate::*;

/// `spacing` is the distance between samples, or a vector of their coordinates.
fn slopes(input: &Tensor, axis: usize, spacing: &Tensor, edge_order: i64) -> Result<Tensor> {
    let (dim, size) = (axis as i64, &input.shape()[axis]);
    ensure!(
        size.require_ge(edge_order + 1),
        Runtime,
        "edge_order {edge_order} needs more than {size} samples"
    );
    let even = spacing.dim() == 0;
    let fits = spacing.device() == input.device()
        && (even || spacing.dim() == 1 && spacing.numel().require_eq(size));
    ensure!(
        fits,
        Runtime,
        "a spacing must be a number or {size} coordinates on {}, not {spacing:?}",
        input.device()
    );
    let steps =
        if even { spacing.clone() } else { with_trailing_ones(&spacing.diff()?, input.dim() - 1 - axis)? };
    let from_end = dim - input.dim() as i64;
    let part = |x: &Tensor, start: i64, end: i64| {
        if x.dim() == 0 { Ok(x.clone()) } else { x.slice(from_end, start, end) }
    };
    let secants = input.diff_with(1, dim, None, None)?.div(&steps)?;
    let (before, after) = (part(&steps, 0, -1)?, part(&steps, 1, i64::MAX)?);
    let bends = secants.diff_with(1, dim, None, None)?.div(&before.add(&after)?)?;
    let middle = match even {
        true => part(input, 2, i64::MAX)?.sub(&part(input, 0, -2)?)?.div(&steps.mul(2)?)?,
        false => part(&secants, 0, -1)?.add(&bends.mul(&before)?)?,
    };
    let edge = |start: i64, end: i64, outward: i64| {
        let secant = part(&secants, start, end)?;
        if edge_order == 1 {
            return Ok(secant);
        }
        secant.add_with(&part(&bends, start, end)?.mul(&part(&steps, start, end)?)?, outward)
    };
    Tensor::cat_with(&[edge(0, 1, -1)?, middle, edge(-1, i64::MAX, 1)?], dim)
}

/// The area over each interval along `dim`.
fn trapezoids(y: &Tensor, x: Option<&Tensor>, dx: Option<Scalar>, dim: i64) -> Result<Tensor> {
    ensure!(x.is_none() || dx.is_none(), Type, "x and dx cannot both be given");
    let numeric = x.into_iter().chain([y]).all(|tensor| tensor.dtype() != DType::Bool);
    ensure!(numeric, Runtime, "the samples must be numbers, not bools");
    let axis = y.axis(dim)?;
    let heights = y.slice(dim, 0, -1)?.add(&y.slice(dim, 1, i64::MAX)?)?;
    let Some(x) = x else { return heights.div(2)?.mul(dx.unwrap_or(1.into())) };
    let mut x = x.clone();
    if x.dim() == 1 {
        let size = &y.shape()[axis];
        ensure!(x.numel().require_eq(size), Runtime, "x must hold {size} coordinates, not {}", x.numel());
        x = with_trailing_ones(&x, y.dim() - 1 - axis)?;
    }
    let x = (x.dim()..y.dim()).try_fold(x, |x, _| x.unsqueeze(0))?;
    heights.mul(&x.diff_with(1, axis as i64, None, None)?)?.div(2)
}

/// Slopes and areas, estimated from samples.
#[ops]
impl CalculusOps for Tensor {
    /// The slopes along each of `dim`, whose samples lie at the coordinates in `spacing`.
    #[op(function, name = "gradient", hidden)]
    fn gradient_at(
        &self,
        #[keyword] spacing: &[Tensor],
        dim: Option<&[i64]>,
        #[default(1)] edge_order: i64,
    ) -> Result<Vec<Tensor>> {
        ensure!(matches!(edge_order, 1 | 2), Runtime, "edge_order must be 1 or 2, not {edge_order}");
        ensure!(
            !matches!(self.dtype(), DType::Bool | DType::UInt8),
            Runtime,
            "{} has no slopes",
            self.dtype()
        );
        let dims = dim.map_or_else(|| (0..self.dim() as i64).collect(), <[i64]>::to_vec);
        DimSet::new(&dims, self.dim())?;
        ensure!(
            spacing.len() == dims.len(),
            Runtime,
            "there are {} spacings for the dimensions {dims:?}",
            spacing.len()
        );
        let input = self.to_dtype(promotion::floating(self.dtype()))?;
        dims.iter()
            .zip(spacing)
            .map(|(&dim, spacing)| slopes(&input, self.axis(dim)?, spacing, edge_order))
            .collect()
    }

    /// The slopes along each of `dim`, whose samples lie `spacing` apart.
    #[op(function, hidden, name = "gradient")]
    fn gradient_by_steps(
        &self,
        #[keyword] spacing: &[f64],
        dim: Option<&[i64]>,
        #[default(1)] edge_order: i64,
    ) -> Result<Vec<Tensor>> {
        let steps = spacing.iter().map(|&step| self.new_full_with(&[], step, DType::Float64.into()));
        self.gradient_at_with(&steps.collect::<Result<Vec<_>>>()?, dim, edge_order)
    }

    /// The slopes along each of `dim`, or all dimensions, by central differences.
    #[op(function)]
    fn gradient(
        &self,
        #[keyword] spacing: Option<f64>,
        dim: Option<&[i64]>,
        #[default(1)] edge_order: i64,
    ) -> Result<Vec<Tensor>> {
        let steps = vec![spacing.unwrap_or(1.0); dim.map_or(self.dim(), <[i64]>::len)];
        self.gradient_by_steps_with(&steps, dim, edge_order)
    }

    /// The area under the samples `y` along `dim`, which lie at `x` or else `dx` apart.
    #[op(function, alias = "trapz")]
    fn trapezoid(
        y: &Tensor,
        x: Option<&Tensor>,
        #[keyword] dx: Option<Scalar>,
        #[default(-1)] dim: i64,
    ) -> Result<Tensor> {
        let areas = trapezoids(y, x, dx, dim)?.sum_with(Some(&[y.axis(dim)? as i64]), false, None)?;
        if *y.size(dim)? == 0 { areas.to_dtype(y.dtype()) } else { Ok(areas) }
    }

    /// As `trapezoid`, up to each sample after the first.
    #[op(function)]
    fn cumulative_trapezoid(
        y: &Tensor,
        x: Option<&Tensor>,
        #[keyword] dx: Option<Scalar>,
        #[default(-1)] dim: i64,
    ) -> Result<Tensor> {
        trapezoids(y, x, dx, dim)?.cumsum(y.axis(dim)? as i64)
    }
}
