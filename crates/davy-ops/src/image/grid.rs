//! Warping: images read at the points of a grid.

use davy_core::prelude::*;
use davy_kernels::grid::{Beyond, Blend, Sampling};

use crate::*;

/// Its inputs are the images and the grid. It is linear in the images, and its derivative by a coordinate is
/// the same op with differentiated weights, so it has derivatives of every order.
#[derive(Clone, Serialize, Deserialize)]
struct GridSample {
    sampling: Sampling,
    /// For the transpose, whose first input holds a value for each point: the sizes of the images.
    spreads_to: Option<Shape>,
}

#[typetag::serde(name = "grid_sample")]
impl Primitive for GridSample {
    fn name(&self) -> &'static str {
        if self.spreads_to.is_some() { "grid_sample_backward" } else { "grid_sample" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input, grid] = operands(inputs)?;
        let (shape, points, dtype) = (input.shape(), grid.shape(), input.dtype());
        let fits = matches!(shape.len(), 4 | 5)
            && points.len() == shape.len()
            && points[0].require_eq(&shape[0])
            && points[shape.len() - 1].require_eq(shape.len() - 2);
        ensure!(
            fits,
            Runtime,
            "an input [N, C, H, W] needs a grid [N, h, w, 2], and [N, C, D, H, W] one of [N, d, h, w, 3], but they are {shape:?} and {points:?}"
        );
        ensure!(grid.dtype() == dtype, Runtime, "the input is {dtype}, but the grid is {}", grid.dtype());
        ensure!(dtype.is_float(), NotImplemented, "the input must be floats, not {dtype}");
        let points = &points[1..shape.len() - 1];
        let (image, made) = self.spreads_to.as_deref().map_or((&shape[2..], points), |sizes| (sizes, sizes));
        let fits = image.len() == points.len()
            && (self.spreads_to.is_none() || Dim::require_all_eq(&shape[2..], points));
        ensure!(
            fits,
            Runtime,
            "values of shape {shape:?} do not match the points {points:?} and images {image:?}"
        );
        ensure!(image.iter().all(|size| size.require_ge(1)), Runtime, "images of sizes {image:?} are empty");
        Spec::new(dtype, [&shape[..2], made].concat()).only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let kernel = if self.spreads_to.is_some() { Sampling::spread } else { Sampling::read };
        Ok(kernel(self.sampling, inputs[0], inputs[1], &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        forms::grid::sample(call, self.sampling, self.spreads_to.is_some()).only()
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::input(1) | Saves::input(0).when(needs.input(1))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, grid) = (call.grad(), call.input(1));
        call.each(|input| {
            if input == 0 {
                let spreads_to = self.spreads_to.is_none().then(|| call.shape(0)[2..].into());
                return apply(GridSample { spreads_to, ..*self }, &[grad, grid]);
            }
            if self.sampling.blend == Blend::Nearest {
                return call.zeros(1);
            }
            let (images, values) =
                if self.spreads_to.is_some() { (grad, call.input(0)) } else { (call.input(0), grad) };
            let along = |coordinate: usize| {
                let mut sampling = self.sampling;
                sampling.derivatives[coordinate] = sampling.derivatives[coordinate].saturating_add(1);
                let slopes = apply(GridSample { sampling, spreads_to: None }, &[images, grid])?;
                slopes.mul(values)?.sum_with(Some(&[1]), false, None)
            };
            Tensor::stack_with(&(0..grid.dim() - 2).map(along).collect::<Result<Vec<_>>>()?, -1)
        })
    }
}

/// Warping. Coordinates come in the order x, y, z, and run from -1 to 1 across an image.
#[ops]
impl GridOps for Tensor {
    /// Reads each image at its points of `grid`. The `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`, and the
    /// `padding_mode` is `"zeros"`, `"border"` or `"reflection"`.
    #[op(functional)]
    fn grid_sample(
        &self,
        grid: &Tensor,
        #[default("bilinear")] mode: &str,
        #[default("zeros")] padding_mode: &str,
        align_corners: Option<bool>,
    ) -> Result<Tensor> {
        let blend = match mode {
            "nearest" => Blend::Nearest,
            "bilinear" => Blend::Linear,
            "bicubic" => Blend::Cubic,
            _ => bail!(Value, "mode must be 'bilinear', 'nearest' or 'bicubic', not '{mode}'"),
        };
        let beyond = match padding_mode {
            "zeros" => Beyond::Zeros,
            "border" => Beyond::Border,
            "reflection" => Beyond::Reflection,
            _ => bail!(Value, "padding_mode must be 'zeros', 'border' or 'reflection', not '{padding_mode}'"),
        };
        let sampling = Sampling { blend, beyond, aligned: align_corners == Some(true), derivatives: [0; 3] };
        apply(GridSample { sampling, spreads_to: None }, &[self, grid])
    }

    /// The grid that the affine maps `theta` make of the points of images of shape `size`.
    #[op(functional)]
    fn affine_grid(theta: &Tensor, size: &[Dim], align_corners: Option<bool>) -> Result<Tensor> {
        let (maps, dtype) = (theta.shape(), theta.dtype());
        ensure!(dtype.is_float(), Value, "theta must be floats, not {dtype}");
        ensure!(matches!(size.len(), 4 | 5), NotImplemented, "size must have 4 or 5 entries, not {size:?}");
        let rank = size.len() - 2;
        let fits = maps.len() == 3 && Dim::require_all_eq(&maps[1..], shape![rank, rank + 1]);
        ensure!(
            fits,
            Value,
            "the size {size:?} needs a theta of shape [N, {rank}, {}], not {maps:?}",
            rank + 1
        );
        ensure!(size.iter().all(|size| size.require_ge(1)), Value, "size must be positive, not {size:?}");
        ensure!(
            maps[0].require_eq(&size[0]),
            Runtime,
            "theta {maps:?} and size {size:?} differ in their batch"
        );

        let mut shape: Shape = smallvec![Dim::from(1); size.len()];
        (shape[0], shape[rank + 1]) = (size[0].clone(), rank.into());
        let column = |at: usize| theta.select(2, at)?.to_dtype(dtype.lane())?.reshape(&shape);
        let mut grid = column(rank)?;
        for (dim, len) in size[2..].iter().enumerate() {
            let steps = Tensor::positions(len, theta.device())?
                .mul(2)?
                .sub(&Tensor::of_size(len - 1, theta.device())?)?;
            let span = if align_corners == Some(true) { (len - 1).max(1) } else { len.clone() };
            let mut along: Shape = smallvec![Dim::from(1); rank + 1 - dim];
            along[0] = len.clone();
            let places = steps.to_dtype(dtype.lane())?.div_size(span)?.view(&along)?;
            grid = grid.add(&places.mul(&column(rank - 1 - dim)?)?)?;
        }
        grid.contiguous()?.to_dtype(dtype)
    }
}
