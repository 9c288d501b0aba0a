//! Exchanges of elements between channels and positions.

use davy_core::prelude::*;

/// A copy of `input`, whose last dimensions are split into `parts`, put in `order` and joined into `result`.
fn rearranged(
    input: &Tensor,
    leading: &[Dim],
    parts: &[Dim],
    order: &[i64],
    result: &[Dim],
) -> Result<Tensor> {
    let kept = leading.len() as i64;
    let order: Vec<_> = (0..kept).chain(order.iter().map(|dim| kept + dim)).collect();
    let moved = input.reshape(&[leading, parts].concat())?.permute(&order)?;
    moved
        .copy_with(Some(MemoryFormat::Contiguous))?
        .view(&[leading, result].concat())?
        .laid_out_like(&[input])
}

fn split_image(input: &Tensor, factor: i64) -> Result<(&[Dim], &[Dim; 3])> {
    ensure!(factor > 0, Runtime, "the factor must be positive, not {factor}");
    let parts = input.shape().split_last_chunk();
    parts.ok_or_else(|| {
        error!(Runtime, "the input needs channels, rows and columns, but has the shape {:?}", input.shape())
    })
}

fn share(size: &Dim, parts: Dim, what: &str) -> Result<Dim> {
    ensure!(
        size.modulo(&parts).require_eq(0),
        Runtime,
        "the {what} must be a multiple of {parts}, not {size}"
    );
    Ok(size.floor_div(parts))
}

/// Exchanges of elements between channels and positions.
#[ops]
impl ShuffleOps for Tensor {
    /// Turns each `upscale_factor` squared channels into a square of pixels.
    #[op(function, functional)]
    fn pixel_shuffle(&self, upscale_factor: i64) -> Result<Tensor> {
        let ((leading, [channels, rows, columns]), side) =
            (split_image(self, upscale_factor)?, upscale_factor);
        let channels = &share(channels, Dim::from(side) * side, "channels")?;
        let parts = shape![channels, side, side, rows, columns];
        rearranged(self, leading, parts, &[0, 3, 1, 4, 2], shape![channels, rows * side, columns * side])
    }

    /// Turns each square of `downscale_factor` pixels a side into channels.
    #[op(function, functional)]
    fn pixel_unshuffle(&self, downscale_factor: i64) -> Result<Tensor> {
        let ((leading, [channels, rows, columns]), side) =
            (split_image(self, downscale_factor)?, downscale_factor);
        let (rows, columns) = (&share(rows, side.into(), "height")?, &share(columns, side.into(), "width")?);
        let parts = shape![channels, rows, side, columns, side];
        rearranged(self, leading, parts, &[0, 2, 4, 1, 3], shape![channels * side * side, rows, columns])
    }

    /// Interleaves the channels of `groups` equal groups.
    #[op(function, functional, alias = "native_channel_shuffle")]
    fn channel_shuffle(&self, groups: i64) -> Result<Tensor> {
        let shape = self.shape();
        ensure!(
            shape.len() > 2,
            Runtime,
            "the input needs 3 or more dimensions, but has the shape {shape:?}"
        );
        ensure!(groups > 0, Runtime, "groups must be positive, not {groups}");
        let parts = shape![groups, share(&shape[1], groups.into(), "channels")?, Dim::product(&shape[2..])];
        rearranged(self, &shape[..1], parts, &[1, 0, 2], &shape[1..])
    }
}
