//! Products, convolutions, and the solvers and transforms that StableHLO has as ops.

use super::Array;
use super::arrange::is_static;
use super::builder::{Type, integers, list};
use super::control::margins;
use crate::{DType, Dim, Shape};

/// How a kernel moves along one spatial dimension.
pub struct Sweep {
    pub stride: usize,
    /// The padding before the first element, which may be negative. That at the end follows from the result.
    pub before: Dim,
    /// The distances between the input's elements, and between the kernel's.
    pub dilations: [usize; 2],
}

impl Array<'_> {
    fn precision(self, tf32: bool) -> String {
        let exact = self.dtype().real().size() >= 4 && !(tf32 && self.dtype().real() == DType::Float32);
        let each = format!("#stablehlo<precision {}>", if exact { "HIGHEST" } else { "DEFAULT" });
        format!("precision_config = [{each}, {each}]")
    }

    /// Sums products over the pairs of dimensions in `summed`. The result has the first `batch` dimensions,
    /// which both share, then the rest of this array's, then the rest of `other`'s.
    pub fn dot(self, other: Self, batch: usize, summed: &[[usize; 2]], dtype: DType) -> Self {
        let mut shape = Shape::from(&self.shape()[..batch]);
        for (side, array) in [self, other].into_iter().enumerate() {
            let free = (batch..array.rank()).filter(|&dim| summed.iter().all(|pair| pair[side] != dim));
            shape.extend(free.map(|dim| array.size(dim)));
        }
        let (batch, [left, right]) =
            (list(0..batch), [0, 1].map(|side| list(summed.iter().map(|pair| pair[side]))));
        let attributes = format!(
            "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{batch}], \
             rhs_batching_dimensions = [{batch}], lhs_contracting_dimensions = [{left}], \
             rhs_contracting_dimensions = [{right}]>, {}",
            self.precision(self.builder.liberties.tf32_products)
        );
        self.builder.op("dot_general", &[self, other.to(self.dtype())], &attributes, Type { dtype, shape })
    }

    /// `roles` name the first two dimensions of the input, the kernel and the result, as in
    /// `["b, f", "o, i", "b, f"]`. `groups` are those of the features and of the batch.
    pub fn convolve(
        mut self,
        kernel: Self,
        roles: [&str; 3],
        sweeps: &[Sweep],
        groups: [usize; 2],
        shape: &[Dim],
    ) -> Self {
        let (mut padding, mut spacings) = (Vec::new(), Vec::new());
        for (dim, Sweep { stride, before, dilations: [spacing, dilation] }) in (2..).zip(sweeps) {
            let needed = (&shape[dim] - 1) * *stride + (kernel.size(dim) - 1) * *dilation + 1;
            let margin = [before.clone(), needed - before - ((self.size(dim) - 1) * *spacing + 1)];
            if is_static(&margin) && self.size(dim) != 0 {
                padding.push(margin);
                spacings.push(*spacing);
            } else {
                let [before, after] = margin;
                let gaps = (self.size(dim) - 1).max(0) - (self.size(dim) - 1);
                self = self.pad(dim, [before, after - gaps * (spacing - 1), (spacing - 1).into()], 0);
                padding.push([0.into(), 0.into()]);
                spacings.push(1);
            }
        }
        let [input, weight, output] = roles.map(|own| format!("[{own}, {}]", list(0..sweeps.len())));
        let attributes = format!(
            "dimension_numbers = #stablehlo.conv<{input}x{weight}->{output}>, window_strides = {}, {}, \
             lhs_dilation = {}, rhs_dilation = {}, feature_group_count = {} : i64, batch_group_count = {} : i64, {}",
            integers(sweeps.iter().map(|sweep| sweep.stride)),
            margins(&padding),
            integers(spacings),
            integers(sweeps.iter().map(|sweep| sweep.dilations[1])),
            groups[0],
            groups[1],
            self.precision(self.builder.liberties.tf32_convolutions)
        );
        self.builder.op(
            "convolution",
            &[self, self.alike(kernel)],
            &attributes,
            Type::new(self.dtype(), shape),
        )
    }

    /// A transform of the last dimension, of the `kind` FFT, IFFT, RFFT or IRFFT. The inverses divide by `len`.
    pub fn fourier(self, kind: &str, len: i64, dtype: DType) -> Self {
        let (mut shape, last) = (self.shape(), self.rank() - 1);
        shape[last] = if kind == "RFFT" { len / 2 + 1 } else { len }.into();
        let attributes = format!("fft_type = #stablehlo<fft_type {kind}>, fft_length = array<i64: {len}>");
        self.builder.op("fft", &[self], &attributes, Type { dtype, shape })
    }

    /// The lower factor, which is NaN if there is none. What lies above its diagonal is undefined.
    pub fn cholesky(self) -> Self {
        self.builder.op("cholesky", &[self], "lower = true", self.form())
    }

    /// `inverse(self) right`, for triangular matrices.
    pub fn solve_triangular(self, right: Self, upper: bool, unit: bool) -> Self {
        let attributes = format!(
            "left_side = true, lower = {}, unit_diagonal = {unit}, transpose_a = #stablehlo<transpose NO_TRANSPOSE>",
            !upper
        );
        self.builder.op("triangular_solve", &[self, right], &attributes, right.form())
    }
}
