//! A convolution with one tap, no stride and no padding, which is a matrix product for each image and group.

use super::{Axis, Geometry, Pass};
use crate::gemm::{self, Addend, Matrix, Number, Product};
use crate::memory::OutOfMemory;
use crate::simd::Level;
use crate::view::Finish;

/// Whether `pass` is such products, and they are large enough to beat the general method.
pub fn suits(geometry: &Geometry, pass: Pass) -> bool {
    let plain = |axis: &Axis| {
        *axis == Axis { input: axis.input, output: axis.input, dilation: axis.dilation, ..Axis::UNIT }
    };
    // The general method shares each weight among several small images, and sums over them.
    let each_pays = geometry.batch == 1 || (pass != Pass::WeightGradient && geometry.plane() >= 128);
    geometry.axes.iter().all(plain) && each_pays && geometry.inputs * geometry.outputs >= 16
}

impl Geometry {
    fn plane(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }
}

pub fn run<T: Number>(
    level: Level,
    geometry: &Geometry,
    pass: Pass,
    [first, second]: [&[T]; 2],
    bias: Option<&[T]>,
    result: &mut [T],
    finish: Option<&Finish>,
) -> Result<(), OutOfMemory> {
    let (Geometry { groups, inputs, outputs, .. }, plane) = (*geometry, geometry.plane());
    let shape = match pass {
        Pass::Forward => [outputs, plane],
        Pass::InputGradient => [inputs, plane],
        Pass::WeightGradient => [outputs, inputs],
    };
    gemm::batched(
        result,
        shape,
        &|index| {
            let weight = || nth(second, index % groups, outputs, inputs);
            let (left, right) = match pass {
                Pass::Forward => (weight(), nth(first, index, inputs, plane)),
                Pass::InputGradient => (weight().t(), nth(first, index, outputs, plane)),
                Pass::WeightGradient => {
                    (nth(second, index, outputs, plane), nth(first, index, inputs, plane).t())
                }
            };
            let column = |bias| nth(bias, index % groups, shape[0], 1).first_column_repeated(plane);
            Product::new(level, left, right)
                .plus(bias.map_or(Addend::None, |bias| Addend::Matrix(T::from_i64(1), column(bias))))
        },
        finish,
    )
}

fn nth<T: Number>(all: &[T], index: usize, rows: usize, columns: usize) -> Matrix<'_, T> {
    Matrix::row_major(&all[index * rows * columns..][..rows * columns], rows, columns)
}
