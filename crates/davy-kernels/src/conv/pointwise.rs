//! Convolutions that are plain matrix products: those with one tap, no stride and no padding, and those
//! whose only window is the whole image.

use super::{Axis, Geometry, Order, Pass};
use crate::gemm::{self, Addend, Matrix, Number, Product};
use crate::memory::{OutOfMemory, Scratch};
use crate::simd::Level;
use crate::view::Finish;

impl Geometry {
    pub(super) fn is_pointwise(&self) -> bool {
        let plain = |axis: &Axis| {
            *axis == Axis { input: axis.input, output: axis.input, dilation: axis.dilation, ..Axis::UNIT }
        };
        self.axes.iter().all(plain)
    }

    fn has_one_window(&self) -> bool {
        let whole = |axis: &Axis| {
            (axis.output, axis.padding, axis.kernel) == (1, 0, axis.input)
                && (axis.dilation == 1 || axis.kernel == 1)
        };
        self.axes.iter().all(whole)
    }
}

/// One product for each image and group.
pub struct Products {
    pass: Pass,
    groups: usize,
    inputs: usize,
    outputs: usize,
    plane: usize,
    /// Whether the input and the output have their channels last.
    last: [bool; 2],
    /// The number of neighbouring inputs that share a bias.
    spread: usize,
}

impl Products {
    /// `pass` as such products, if they are large enough to beat the general method.
    pub fn of(geometry: &Geometry, pass: Pass) -> Option<Products> {
        let Geometry { mut batch, groups, mut inputs, outputs, axes, orders } = *geometry;
        let mut plane: usize = axes.iter().map(|axis| axis.input).product();
        let (mut last, mut spread) =
            ([orders.input, orders.output].map(|order| order == Order::ChannelsLast), 1);
        if groups == 1 && plane > 1 && geometry.has_one_window() && orders.input == orders.weight {
            spread = if last[0] { 1 } else { plane };
            (inputs, plane, last) = (inputs * plane, 1, [true; 2]);
        } else if !geometry.is_pointwise() {
            return None;
        }
        if last == [true; 2] {
            (batch, plane) = (1, batch * plane);
        }
        // The general method shares each weight among several small images, and sums over them.
        let each_pays = batch == 1 || (pass != Pass::WeightGradient && plane >= 128);
        (each_pays && inputs * outputs >= 16 && (groups == 1 || last == [false; 2])).then_some(Products {
            pass,
            groups,
            inputs,
            outputs,
            plane,
            last,
            spread,
        })
    }

    pub fn run<T: Number>(
        &self,
        level: Level,
        [first, second]: [&[T]; 2],
        given: Option<&[T]>,
        result: &mut [T],
        finish: Option<&Finish>,
    ) -> Result<(), OutOfMemory> {
        let Products { pass, groups, inputs, outputs, plane, last: [input_last, output_last], spread } =
            *self;
        let ([rows, columns], turned) = match pass {
            Pass::Forward => ([outputs, plane], output_last),
            Pass::InputGradient => ([inputs, plane], input_last),
            Pass::WeightGradient => ([outputs, inputs], false),
        };
        let (mut repeated, mut bias);
        bias = given;
        if let Some(short) = bias.filter(|bias| bias.len() < groups * rows) {
            repeated = Scratch::new(rows)?;
            repeated.chunks_mut(spread).zip(short.iter().cycle()).for_each(|(run, &value)| run.fill(value));
            bias = Some(&repeated);
        }
        let product = |index: usize| {
            let image = |all, channels, last| match last {
                true => nth(all, index, plane, channels).t(),
                false => nth(all, index, channels, plane),
            };
            let weight = || nth(second, index % groups, outputs, inputs);
            let (left, right) = match pass {
                Pass::Forward => (weight(), image(first, inputs, input_last)),
                Pass::InputGradient => (weight().t(), image(first, outputs, output_last)),
                Pass::WeightGradient => {
                    (image(second, outputs, output_last), image(first, inputs, input_last).t())
                }
            };
            let bias = bias.map(|bias| nth(bias, index % groups, rows, 1).first_column_repeated(plane));
            let (left, right, bias) =
                if turned { (right.t(), left.t(), bias.map(Matrix::t)) } else { (left, right, bias) };
            Product::new(level, left, right)
                .plus(bias.map_or(Addend::None, |bias| Addend::Matrix(T::from_i64(1), bias)))
        };
        gemm::batched(result, if turned { [columns, rows] } else { [rows, columns] }, &product, finish)
    }
}

fn nth<T: Number>(all: &[T], index: usize, rows: usize, columns: usize) -> Matrix<'_, T> {
    Matrix::row_major(&all[index * rows * columns..][..rows * columns], rows, columns)
}
