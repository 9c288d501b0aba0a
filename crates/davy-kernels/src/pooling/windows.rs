//! Which positions of a plane each result is pooled from.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::conv::Axis;
use crate::memory::{OutOfMemory, Scratch};

/// How one axis is cut into windows.
#[derive(Clone, Copy, Debug)]
pub enum Windows {
    /// With equal padding at both ends, which the last window may overhang.
    Sliding(Axis),
    /// As evenly as the sizes allow.
    Adaptive { input: usize, output: usize },
}

/// What the sum of a window is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Divisor {
    Elements,
    ElementsAndPadding,
    Fixed(i64),
}

/// The part of a window that lies in the input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Window {
    start: usize,
    pub count: usize,
    /// The count with the padding.
    padded: usize,
}

impl Windows {
    /// The input and output lengths, and the distance between the elements of a window.
    pub(super) fn sizes(self) -> [usize; 3] {
        match self {
            Windows::Sliding(axis) => [axis.input, axis.output, axis.dilation],
            Windows::Adaptive { input, output } => [input, output, 1],
        }
    }

    fn window(self, index: usize) -> Window {
        match self {
            Windows::Sliding(Axis { input, kernel, stride, padding, dilation, .. }) => {
                let origin = index * stride;
                let before = |bound: usize| bound.saturating_sub(origin).div_ceil(dilation).min(kernel);
                let (skipped, end) = (before(padding), before(padding + input));
                let start = (origin + skipped * dilation).saturating_sub(padding).min(input);
                Window { start, count: end - skipped, padded: before(input + 2 * padding) }
            }
            Windows::Adaptive { input, output } => {
                let (index, input, output) = (index as u128, input as u128, output as u128);
                let start = (index * input / output) as usize;
                let count = ((index + 1) * input).div_ceil(output) as usize - start;
                Window { start, count, padded: count }
            }
        }
    }
}

/// The windows of a plane.
pub(super) struct Grid {
    pub windows: [Scratch<Window>; 3],
    /// The distances in the plane between neighbours, and between the elements of a window.
    pitches: [usize; 3],
    steps: [usize; 3],
    pub input: usize,
    pub output: usize,
    /// The outermost axis with more than one position, along which planes are cut into bands.
    pub major: usize,
}

impl Grid {
    pub fn new(axes: [Windows; 3]) -> Result<Grid, OutOfMemory> {
        let sizes = axes.map(Windows::sizes);
        let list = |axis: usize| {
            let mut windows = Scratch::<Window>::new(sizes[axis][1])?;
            windows.iter_mut().enumerate().for_each(|(index, window)| *window = axes[axis].window(index));
            Ok(windows)
        };
        let pitches = [sizes[1][0] * sizes[2][0], sizes[2][0], 1];
        Ok(Grid {
            windows: [list(0)?, list(1)?, list(2)?],
            pitches,
            steps: [0, 1, 2].map(|axis| pitches[axis].saturating_mul(sizes[axis][2])),
            input: sizes[0][0] * pitches[0],
            output: sizes.iter().map(|sizes| sizes[1]).product(),
            major: sizes.iter().position(|sizes| sizes[..2] != [1, 1]).unwrap_or(2),
        })
    }

    /// The outputs for each window of the major axis.
    pub fn row(&self) -> usize {
        self.output / self.windows[self.major].len()
    }

    /// The positions of a plane that `band` reads.
    pub fn reach(&self, band: Range<usize>) -> Range<usize> {
        let (pitch, step) = (self.pitches[self.major], self.steps[self.major]);
        let windows = self.windows[self.major][band].iter().filter(|window| window.count > 0);
        let ranges = windows
            .map(|window| window.start * pitch..(window.start + 1) * pitch + (window.count - 1) * step);
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
    }

    /// Calls `visit` on each window of `band` with its number in the band.
    #[inline(always)]
    pub fn each(&self, band: Range<usize>, mut visit: impl FnMut(usize, [&Window; 3])) {
        let mut windows = self.windows.each_ref().map(|windows| &windows[..]);
        windows[self.major] = &windows[self.major][band];
        let mut index = 0;
        for depth in windows[0] {
            for height in windows[1] {
                crate::interrupt::poll();
                for width in windows[2] {
                    visit(index, [depth, height, width]);
                    index += 1;
                }
            }
        }
    }

    #[inline(always)]
    pub fn start(&self, [depth, height, width]: [&Window; 3]) -> usize {
        depth.start * self.pitches[0] + height.start * self.pitches[1] + width.start
    }

    /// Calls `visit` on each position of a window, in order.
    #[inline(always)]
    pub fn positions(&self, window: [&Window; 3], mut visit: impl FnMut(usize)) {
        let start = self.start(window);
        for depth in 0..window[0].count {
            for height in 0..window[1].count {
                let row = start + depth * self.steps[0] + height * self.steps[1];
                for width in 0..window[2].count {
                    visit(row + width * self.steps[2]);
                }
            }
        }
    }
}

impl Divisor {
    #[inline(always)]
    pub(super) fn of(self, window: [&Window; 3]) -> i64 {
        let product = |sizes: [usize; 3]| sizes[0].saturating_mul(sizes[1]).saturating_mul(sizes[2]);
        let count = match self {
            Divisor::Elements => product(window.map(|window| window.count)),
            Divisor::ElementsAndPadding => product(window.map(|window| window.padded)),
            Divisor::Fixed(divisor) => return divisor,
        };
        i64::try_from(count.max(1)).unwrap_or(i64::MAX)
    }
}
