//! The weights with which one axis is resampled: a matrix that is zero outside a band.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::list;
use crate::memory::{OutOfMemory, Scratch};

/// An overlap that the area filter leaves out. In this, and in its `f32` weights, it follows OpenCV.
const SLIVER: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// The element under each output's first corner.
    Nearest,
    /// The element under each output's centre.
    NearestExact,
    Linear,
    Cubic,
    /// This and the next two widen as the axis shrinks, which prevents aliasing.
    SmoothLinear,
    SmoothCubic,
    Lanczos,
    /// Each element weighs as much as the output covers of it.
    Area,
    /// What `Area` becomes once any axis grows: at most two elements for each output.
    AreaOfTwo,
}

/// One axis. Neither size is zero.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub input: usize,
    pub output: usize,
    /// Outputs per input, or 0 if the sizes decide.
    pub factor: f64,
    /// Whether the centres of the end elements line up, instead of their outer edges.
    pub aligned: bool,
    /// Whether positions are rounded to `f32`, which can change which element is nearest.
    pub single: bool,
}

/// Output `o` is the sum over `spans[o] = [first, count]` of the inputs, weighted by row `o` of `weights`.
pub(super) struct Band {
    pub input: usize,
    pub width: usize,
    pub spans: Scratch<[usize; 2]>,
    pub weights: Scratch<f64>,
}

/// Keys' cubic, whose slope at a distance of 1 is `slope`.
fn cubic(distance: f64, slope: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => ((slope + 2.0) * x - (slope + 3.0)) * x * x + 1.0,
        x if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * slope,
        _ => 0.0,
    }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

impl Filter {
    /// The filter that serves these axes.
    pub(super) fn given(self, axes: &[Stretch]) -> Filter {
        if self == Filter::Area && axes.iter().any(|axis| axis.step() < 1.0) {
            Filter::AreaOfTwo
        } else {
            self
        }
    }

    /// How far it reaches to each side, before any widening.
    fn radius(self) -> f64 {
        match self {
            Filter::Nearest | Filter::NearestExact => 0.5,
            Filter::Linear | Filter::SmoothLinear | Filter::Area | Filter::AreaOfTwo => 1.0,
            Filter::Cubic | Filter::SmoothCubic => 2.0,
            Filter::Lanczos => 3.0,
        }
    }

    fn widens(self) -> bool {
        matches!(self, Filter::SmoothLinear | Filter::SmoothCubic | Filter::Lanczos | Filter::Area)
    }

    fn weight(self, distance: f64) -> f64 {
        match self {
            Filter::Cubic => cubic(distance, -0.75),
            Filter::SmoothCubic => cubic(distance, -0.5),
            Filter::Lanczos if distance.abs() < 3.0 => sinc(distance) * sinc(distance / 3.0),
            _ => (1.0 - distance.abs()).max(0.0),
        }
    }
}

impl Stretch {
    /// Inputs per output.
    pub(super) fn step(&self) -> f64 {
        match self {
            Stretch { aligned: true, output: 1, .. } => 0.0,
            Stretch { aligned: true, .. } => (self.input - 1) as f64 / (self.output - 1) as f64,
            Stretch { factor, .. } if *factor > 0.0 => factor.recip(),
            _ => self.input as f64 / self.output as f64,
        }
    }

    pub(super) fn is_copy(&self, filter: Filter) -> bool {
        let follows_factor = matches!(filter, Filter::Nearest | Filter::NearestExact | Filter::Cubic);
        self.input == self.output && (!follows_factor || self.step() == 1.0)
    }

    /// Reports the taps of output `at` in rising order. They may lie beyond the ends.
    fn taps(&self, filter: Filter, at: f64, tap: &mut dyn FnMut(f64, f64)) {
        let narrow = |x: f64| f64::from(x as f32);
        let round = |x: f64| if self.single { narrow(x) } else { x };
        let (step, size) = (round(self.step()), self.input as f64);
        let between = |from: f64, to: f64| (from.max(0.0) as usize..to.min(size) as usize).map(|i| i as f64);
        match filter {
            Filter::Nearest => tap(narrow(at * step).floor(), 1.0),
            Filter::NearestExact => tap(narrow((at + 0.5) * step).floor(), 1.0),
            Filter::Linear | Filter::Cubic => {
                let centre = round(if self.aligned { at * step } else { (at + 0.5) * step - 0.5 });
                let (centre, radius) =
                    if filter == Filter::Linear { (centre.max(0.0), 1) } else { (centre, 2) };
                for offset in 1 - radius..=radius {
                    let index = centre.floor() + f64::from(offset);
                    tap(index, filter.weight(index - centre));
                }
            }
            Filter::SmoothLinear | Filter::SmoothCubic | Filter::Lanczos => {
                let (centre, widening) = (round((at + 0.5) * step), step.max(1.0));
                let reach = filter.radius() * widening;
                for index in between(centre - reach + 0.5, centre + reach + 0.5) {
                    tap(index, filter.weight((index + 0.5 - centre) / widening));
                }
            }
            Filter::Area => {
                let (from, to) = (at * self.step(), (at + 1.0) * self.step());
                for index in between(from + SLIVER, (to - SLIVER).ceil()) {
                    tap(index, narrow((to.min(index + 1.0) - from.max(index)) / (to.min(size) - from)));
                }
            }
            Filter::AreaOfTwo => {
                let factor = if self.factor > 0.0 { self.factor } else { self.output as f64 / size };
                let index = (at * factor.recip()).floor();
                let share = narrow(at + 1.0 - (index + 1.0) * factor).max(0.0).fract();
                tap(index, narrow(1.0 - share));
                tap(index + 1.0, share);
            }
        }
    }
}

impl Band {
    fn zeros(input: usize, width: usize, spans: Scratch<[usize; 2]>) -> Result<Band, OutOfMemory> {
        Ok(Band { input, width, weights: Scratch::zeroed(spans.len().saturating_mul(width))?, spans })
    }

    pub fn new(stretch: &Stretch, filter: Filter) -> Result<Band, OutOfMemory> {
        let taps = 2.0 * filter.radius();
        let width = if filter.widens() { (taps * stretch.step().max(1.0)).ceil() + 2.0 } else { taps };
        let width = (width as usize).clamp(1, stretch.input);
        let mut band = Band::zeros(stretch.input, width, Scratch::zeroed(stretch.output)?)?;
        let rows = band.spans.iter_mut().zip(band.weights.chunks_mut(width));
        for (at, ([first, count], row)) in rows.enumerate() {
            stretch.taps(filter, at as f64, &mut |index, weight| {
                // A tap beyond an end falls on the end.
                let index = (index as usize).min(stretch.input - 1);
                if *count == 0 {
                    *first = index;
                }
                if let Some(slot) = row.get_mut(index - *first) {
                    (*slot, *count) = (*slot + weight, index - *first + 1);
                }
            });
            let total: f64 = row.iter().sum();
            if filter.widens() && filter != Filter::Area && total != 0.0 {
                row.iter_mut().for_each(|weight| *weight /= total);
            }
        }
        Ok(band)
    }

    fn entries(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let rows = self.spans.iter().zip(self.weights.chunks(self.width)).enumerate();
        rows.flat_map(|(at, (&[first, count], row))| (0..count).map(move |tap| (at, first + tap, row[tap])))
    }

    pub fn transposed(&self) -> Result<Band, OutOfMemory> {
        let mut spans = Scratch::<[usize; 2]>::zeroed(self.input)?;
        for (at, index, _) in self.entries() {
            let first = if spans[index][1] == 0 { at } else { spans[index][0] };
            spans[index] = [first, at - first + 1];
        }
        let width = spans.iter().fold(1, |width, span| span[1].max(width));
        let mut band = Band::zeros(self.spans.len(), width, spans)?;
        for (at, index, weight) in self.entries() {
            band.weights[index * width + at - band.spans[index][0]] = weight;
        }
        Ok(band)
    }
}

/// Positions in the input, and their weights.
type Taps = (Vec<i64>, Vec<f64>);

/// For each element that is made along `axes[dim]`, equally many inputs and weights, which are zero where
/// there are fewer. `None` if the axis is copied.
pub fn taps(
    axes: &[Stretch],
    dim: usize,
    filter: Filter,
    transposed: bool,
) -> Result<Option<Taps>, OutOfMemory> {
    let filter = filter.given(axes);
    if axes[dim].is_copy(filter) {
        return Ok(None);
    }
    let band = Band::new(&axes[dim], filter)?;
    let band = if transposed { band.transposed()? } else { band };
    let inputs = band.spans.iter().flat_map(|&[first, _]| first as i64..(first + band.width) as i64);
    Ok(Some((list::collect(inputs)?, list::collect(band.weights.iter().copied())?)))
}
