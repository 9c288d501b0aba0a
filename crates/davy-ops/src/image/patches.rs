//! The sliding windows of images as columns, and back.

use davy_core::prelude::*;
use davy_kernels::conv::Axis;
use davy_kernels::patches::patches;

use crate::conv::{per_axis, reach};
use crate::forms::windows;
use crate::pooling::check_filled;

#[derive(Clone, Serialize, Deserialize)]
struct Patches {
    /// Their inputs and outputs follow from `image`.
    axes: [Axis; 2],
    image: [Dim; 2],
    folds: bool,
}

impl Patches {
    fn new(
        image: [Dim; 2],
        folds: bool,
        [kernel, dilation, padding, stride]: [&[i64]; 4],
    ) -> Result<Patches> {
        let (kernel, dilation) =
            (per_axis("kernel_size", kernel, 2, 1)?, per_axis("dilation", dilation, 2, 1)?);
        let (padding, stride) = (per_axis("padding", padding, 2, 0)?, per_axis("stride", stride, 2, 1)?);
        let axis = |at: usize| Axis {
            kernel: kernel[at],
            dilation: dilation[at],
            padding: padding[at],
            stride: stride[at],
            ..Axis::UNIT
        };
        Ok(Patches { axes: [axis(0), axis(1)], image, folds })
    }

    /// How far the first window can move.
    fn slack(&self, at: usize) -> Dim {
        let Axis { kernel, padding, dilation, .. } = self.axes[at];
        &self.image[at] + padding + padding - 1 - reach(kernel, dilation)
    }

    fn windows(&self, at: usize) -> Result<Dim> {
        let (Axis { kernel, stride, padding, dilation, .. }, size) = (self.axes[at], &self.image[at]);
        let slack = self.slack(at);
        ensure!(
            kernel.min(stride).min(dilation) > 0 && size.require_ge(1) && slack.require_ge(0),
            Runtime,
            "a kernel of {kernel} with dilation {dilation} does not fit a size of {size} with padding {padding}"
        );
        Ok(slack.floor_div(stride) + 1)
    }
}

#[typetag::serde(name = "patches")]
impl Primitive for Patches {
    fn name(&self) -> &'static str {
        if self.folds { "fold" } else { "unfold" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        let (shape, dtype, own) = (input.shape(), input.dtype(), if self.folds { 2 } else { 3 });
        ensure!(
            shape.len() == own || shape.len() == own + 1,
            Runtime,
            "the input must have {own} dimensions, or one more for a batch, but has the shape {shape:?}"
        );
        ensure!(
            dtype == DType::Bool || dtype.is_float_or_complex(),
            NotImplemented,
            "the input cannot be {dtype}"
        );
        check_filled(input, own)?;
        let (batch, rest) = shape.split_at(shape.len() - own);
        let (taps, windows) =
            (Dim::from(self.axes[0].kernel) * self.axes[1].kernel, self.windows(0)? * self.windows(1)?);
        if !self.folds {
            ensure!(
                Dim::require_all_eq(&rest[1..], &self.image),
                Runtime,
                "the images are not {:?}",
                self.image
            );
            return Spec::new(dtype, [batch, &[&rest[0] * taps, windows]].concat()).only();
        }
        ensure!(
            rest[0].modulo(&taps).require_eq(0) && rest[1].require_eq(&windows),
            Runtime,
            "images of {:?} need a multiple of {taps} rows and {windows} columns, but the input has the shape {shape:?}",
            self.image
        );
        Spec::new(dtype, [batch, &[rest[0].floor_div(taps)], &self.image].concat()).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let axis = |at: usize| -> Result<Axis> {
            let (input, output) = (self.image[at].known()? as usize, self.windows(at)?.known()? as usize);
            Ok(Axis { input, output, ..self.axes[at] })
        };
        Ok(patches(&[axis(0)?, axis(1)?], self.folds, inputs[0], &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let counts = [0, 1].map(|at| self.slack(at).floor_div(self.axes[at].stride) + 1);
        windows::patches(call, &self.axes, counts, self.folds).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| apply(Patches { folds: !self.folds, ..self.clone() }, &[call.grad()]))
    }
}

/// Sliding windows as columns. The batch is optional.
#[ops]
impl PatchOps for Tensor {
    /// Turns images `[N, C, H, W]` into `[N, C * taps, windows]`, with a column for each sliding window.
    #[op(functional, name = "unfold")]
    fn unfold_patches(
        &self,
        kernel_size: &[i64],
        #[default(&[1])] dilation: &[i64],
        #[default(&[0])] padding: &[i64],
        #[default(&[1])] stride: &[i64],
    ) -> Result<Tensor> {
        let [_, .., height, width] = self.shape() else {
            bail!(Index, "the input must have 3 or 4 dimensions, but has the shape {:?}", self.shape())
        };
        apply(
            Patches::new([height.clone(), width.clone()], false, [kernel_size, dilation, padding, stride])?,
            &[self],
        )
    }

    /// Adds the columns that `unfold` makes into images of `output_size`.
    #[op(functional, name = "fold")]
    fn fold_patches(
        &self,
        output_size: &[Dim],
        kernel_size: &[i64],
        #[default(&[1])] dilation: &[i64],
        #[default(&[0])] padding: &[i64],
        #[default(&[1])] stride: &[i64],
    ) -> Result<Tensor> {
        let [height, width] = output_size else {
            bail!(Runtime, "output_size must be two sizes, not {output_size:?}")
        };
        apply(
            Patches::new([height.clone(), width.clone()], true, [kernel_size, dilation, padding, stride])?,
            &[self],
        )
    }

    /// Adds the columns that `unfold` makes into square images.
    #[op(functional, hidden, name = "fold")]
    fn fold_into_squares(
        &self,
        output_size: Dim,
        kernel_size: &[i64],
        #[default(&[1])] dilation: &[i64],
        #[default(&[0])] padding: &[i64],
        #[default(&[1])] stride: &[i64],
    ) -> Result<Tensor> {
        self.fold_patches_with(&[output_size.clone(), output_size], kernel_size, dilation, padding, stride)
    }
}
