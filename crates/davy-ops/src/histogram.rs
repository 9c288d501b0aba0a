//! Counting values in bins. No gradient flows through these.

use davy_core::prelude::*;

use crate::*;

/// The ends of `bins` bins: as given, or else those of the values. Equal ends move `margin` apart each.
fn ends(values: &Tensor, bins: i64, range: Option<&[f64]>, margin: f64) -> Result<[Tensor; 2]> {
    check_floats(values)?;
    ensure!(bins > 0, Runtime, "bins must be positive, not {bins}");
    let number = |value: f64| values.new_full_with(&[], value, DType::Float64.into());
    let (low, high) = match range {
        Some(&[low, high]) if low <= high && (high - low).is_finite() => (number(low)?, number(high)?),
        Some(range) => bail!(Runtime, "a range must be two finite numbers in rising order, not {range:?}"),
        None => {
            require(values, &values.isfinite()?, "without a range the values must be finite")?;
            // With no values, the range is from 0 to 1.
            let stand_ins = Tensor::positions((Dim::from(1) - values.numel().min(1)) * 2, values.device())?;
            let (low, high) = Tensor::cat(&[values.detach().flatten()?, stand_ins])?.aminmax()?;
            (low.to_dtype(DType::Float64)?, high.to_dtype(DType::Float64)?)
        }
    };
    let margin = low.eq(&high)?.to_dtype(DType::Float64)?.mul(margin)?;
    Ok([low.sub(&margin)?, high.add(&margin)?])
}

fn even_edges(values: &Tensor, bins: i64, range: Option<&[f64]>) -> Result<Tensor> {
    let [low, high] = ends(values, bins, range, 0.5)?;
    let (steps, width) =
        (Tensor::positions(Dim::from(bins) + 1, values.device())?, high.sub(&low)?.div(bins)?);
    let steps = steps.to_dtype(DType::Float64)?;
    let (rising, falling) = (steps.mul(&width)?.add(&low)?, steps.sub(bins)?.mul(&width)?.add(&high)?);
    steps.le(bins / 2)?.choose(&rising, &falling)?.to_dtype(values.dtype())
}

/// The total weight at each of `count` places, of the samples that are `inside`.
fn tally(places: &Tensor, inside: &Tensor, weights: Option<&Tensor>, count: Dim) -> Result<Tensor> {
    let weights =
        weights.map_or_else(|| Ok(inside.clone()), |weights| inside.choose(&weights.detach(), 0))?;
    let totals = places.new_zeros_with(&[count], DType::Float64.into())?;
    totals.index_add_(0, &inside.choose(places, 0)?, &weights.to_dtype(DType::Float64)?)
}

/// `columns` are vectors with one coordinate of each sample.
fn histogram(
    columns: &[Tensor],
    edges: &[Tensor],
    weights: Option<&Tensor>,
    density: bool,
) -> Result<Tensor> {
    let (first, dtype) = (&columns[0], columns[0].dtype());
    check_floats(first)?;
    let mut places = first.zeros_like_with(DType::Int64.into(), None)?;
    let (mut inside, mut volumes) = (places.eq(0)?, first.new_ones(&[])?);
    for (column, edges) in columns.iter().zip(edges) {
        let fits = edges.dim() == 1 && edges.dtype() == dtype && edges.numel().require_ge(2);
        ensure!(fits, Runtime, "edges must be a vector of two or more {dtype} numbers, not {edges:?}");
        inside = inside.logical_and(
            &column.ge(&edges.select(0, 0)?)?.logical_and(&column.le(&edges.select(0, -1)?)?)?,
        )?;
        let bins = column.bucketize_with(&edges.slice(0, 1, -1)?, false, true)?;
        places = places.mul(&Tensor::of_size(edges.numel() - 1, first.device())?)?.add(&bins)?;
        volumes = volumes.unsqueeze(-1)?.mul(&edges.detach().diff()?)?;
    }
    let totals = tally(&places, &inside, weights, volumes.numel())?.view(volumes.shape())?;
    if density { totals.div(&totals.sum()?)?.div(&volumes)? } else { totals }.to_dtype(dtype)
}

fn flat_weights(weight: Option<&Tensor>, shape: &[Dim], dtype: DType) -> Result<Option<Tensor>> {
    let flatten = |weight: &Tensor| {
        let fits = weight.dtype() == dtype && Dim::product(shape).require_eq(weight.numel());
        ensure!(fits, Runtime, "weight must be {dtype} of shape {shape:?}, not {weight:?}");
        weight.flatten()
    };
    weight.map(flatten).transpose()
}

/// The coordinates of the points in the last dimension, each as a vector.
fn columns(points: &Tensor, count: usize) -> Result<Vec<Tensor>> {
    let fits = points.dim() >= 2 && count > 0 && points.size(-1)?.require_eq(count);
    ensure!(fits, Runtime, "bins for {count} coordinates do not fit points of shape {:?}", points.shape());
    points.detach().flatten_with(0, -2)?.unbind_with(1)
}

/// Counting values in bins.
#[ops]
impl HistogramOps for Tensor {
    /// How often each integer from zero occurs in this vector, or the sum of its `weights`.
    #[op(function, method)]
    fn bincount(&self, weights: Option<&Tensor>, #[default(0)] minlength: Dim) -> Result<Tensor> {
        ensure!(
            self.dtype().is_integer(),
            NotImplemented,
            "the input must hold integers, not {}",
            self.dtype()
        );
        ensure!(self.dim() == 1, Runtime, "the input must be a vector, but has shape {:?}", self.shape());
        ensure!(minlength.require_ge(0), Runtime, "minlength cannot be negative, but is {minlength}");
        let index = self.to_dtype(DType::Int64)?;
        require(&index, &index.ge(0)?, "the integers must be zero or more")?;
        let ends = Tensor::cat(&[index.clamp_max(i64::MAX - 1)?.add(1)?, index.new_zeros(shape![1])?])?;
        let len = ends.max()?.to_size()?.max(minlength);
        let amounts = match weights {
            Some(weights) if weights.dtype() == DType::Float32 => weights.detach(),
            Some(weights) => weights.detach().to_dtype(DType::Float64)?,
            None => index.new_ones(&[])?.expand(index.shape())?,
        };
        amounts.new_zeros(&[len])?.index_add_(0, &index, &amounts)
    }

    /// The counts in `bins` equal bins from `min` to `max`, or over all the values if those are equal.
    #[op(function, method, exact_out)]
    fn histc(
        &self,
        #[default(100)] bins: i64,
        #[default(0.0)] min: f64,
        #[default(0.0)] max: f64,
    ) -> Result<Tensor> {
        let [low, high] = ends(self, bins, Some(&[min, max][..]).filter(|_| min != max), 1.0)?;
        let values = self.detach().flatten()?.to_dtype(self.dtype().lane())?;
        let (low, high) = (low.to_dtype(values.dtype())?, high.to_dtype(values.dtype())?);
        let inside = values.ge(&low)?.logical_and(&values.le(&high)?)?;
        let places = values.sub(&low)?.mul(bins)?.div(&high.sub(&low)?)?.to_dtype(DType::Int64)?;
        tally(&places.clamp_min(0)?.clamp_max(bins - 1)?, &inside, None, bins.into())?.to_dtype(self.dtype())
    }

    /// The counts between the edges `bins`, and those edges. With `density`, the area is one.
    #[op(function, method, exact_out, name = "histogram", returns(hist, bin_edges))]
    fn histogram_between(
        &self,
        bins: &Tensor,
        #[keyword] weight: Option<&Tensor>,
        #[default(false)] density: bool,
    ) -> Result<(Tensor, Tensor)> {
        let (weights, edges) = (flat_weights(weight, self.shape(), self.dtype())?, [bins.detach().copy()?]);
        let counts = histogram(&[self.detach().flatten()?], &edges, weights.as_ref(), density)?;
        Ok((counts, edges[0].clone()))
    }

    /// The counts in `bins` equal bins over `range`, or over all the values, and their edges.
    #[op(function, method, exact_out, returns(hist, bin_edges))]
    fn histogram(
        &self,
        #[default(100)] bins: i64,
        #[keyword] range: Option<&[f64]>,
        weight: Option<&Tensor>,
        #[default(false)] density: bool,
    ) -> Result<(Tensor, Tensor)> {
        self.histogram_between_with(&even_edges(self, bins, range)?, weight, density)
    }

    /// The counts of points between the edges `bins` of each coordinate, and then those edges.
    #[op(private, name = "histogramdd")]
    fn histogramdd_between(
        &self,
        bins: &[Tensor],
        #[keyword] weight: Option<&Tensor>,
        #[default(false)] density: bool,
    ) -> Result<Vec<Tensor>> {
        let columns = columns(self, bins.len())?;
        let weights = flat_weights(weight, &self.shape()[..self.dim() - 1], self.dtype())?;
        let counts = histogram(&columns, bins, weights.as_ref(), density);
        [counts].into_iter().chain(bins.iter().map(|edges| edges.detach().copy())).collect()
    }

    /// The counts of points in `bins` equal bins for each coordinate, and then their edges.
    #[op(private)]
    fn histogramdd(
        &self,
        bins: &[i64],
        #[keyword] range: Option<&[f64]>,
        weight: Option<&Tensor>,
        #[default(false)] density: bool,
    ) -> Result<Vec<Tensor>> {
        let (columns, needed) = (columns(self, bins.len())?, 2 * bins.len());
        ensure!(range.is_none_or(|range| range.len() == needed), Runtime, "range must hold {needed} numbers");
        let edges =
            |dim: usize| even_edges(&columns[dim], bins[dim], range.map(|range| &range[2 * dim..][..2]));
        self.histogramdd_between_with(
            &(0..bins.len()).map(edges).collect::<Result<Vec<_>>>()?,
            weight,
            density,
        )
    }
}
