//! Pooling that is written in other ops: unpooling, power averages, fractional windows and response norms.

use davy_core::prelude::*;

use super::{averages, check_dtype, check_filled, maxima, sliding, split_shape};
use crate::conv::per_axis;
use crate::*;

fn unpool(
    rank: usize,
    [input, indices]: [&Tensor; 2],
    kernel_size: &[i64],
    stride: Option<&[i64]>,
    padding: &[i64],
    output_size: Option<&[Dim]>,
) -> Result<Tensor> {
    let (kernel, padding) =
        (per_axis("kernel_size", kernel_size, rank, 1)?, per_axis("padding", padding, rank, 0)?);
    let stride = per_axis("stride", stride.unwrap_or(kernel_size), rank, 1)?;
    let (leading, pooled) = split_shape(input, rank)?;
    check_dtype(input, false)?;
    check_filled(input, rank + 1)?;
    ensure!(indices.dtype() == DType::Int64, Runtime, "the indices must be int64, not {}", indices.dtype());
    let (shape, given) = (input.shape(), indices.shape());
    ensure!(
        Dim::require_all_eq(shape, given),
        Runtime,
        "the indices must have the shape {shape:?}, not {given:?}"
    );
    let usual = |at: usize| (&pooled[at] - 1) * stride[at] + kernel[at] - padding[at] - padding[at];
    let mut sizes: Shape = (0..rank).map(usual).collect();
    if let Some(wanted) = output_size {
        let fits = [rank, shape.len(), rank + 2].contains(&wanted.len());
        ensure!(fits, Value, "output_size must have {rank} or {} entries, not {wanted:?}", rank + 2);
        let wanted = &wanted[wanted.len() - rank..];
        let near = |at: usize| {
            wanted[at].require_ge(&sizes[at] - stride[at] + 1)
                && wanted[at].require_le(&sizes[at] + stride[at] - 1)
        };
        ensure!(
            (0..rank).all(near),
            Value,
            "output_size {wanted:?} must be less than the stride {stride:?} from {sizes:?}"
        );
        sizes = wanted.into();
    }
    ensure!(sizes.iter().all(|size| size.require_ge(0)), Value, "the result would have the sizes {sizes:?}");
    let (planes, first) =
        (input.new_zeros(&[leading, &[Dim::product(&sizes)]].concat())?, leading.len() as i64);
    let filled = planes.scatter_(-1, &indices.flatten_with(first, -1)?, &input.flatten_with(first, -1)?)?;
    filled.view(&[leading, &sizes[..]].concat())?.laid_out_like(&[input])
}

fn power_pool(
    rank: usize,
    input: &Tensor,
    p: f64,
    kernel: &[i64],
    stride: Option<&[i64]>,
    ceil_mode: bool,
) -> Result<Tensor> {
    ensure!(p != 0.0, Value, "norm_type cannot be zero");
    let pooling = sliding(rank, input, kernel, stride, &[0], &[1], ceil_mode)?;
    if p.is_infinite() {
        let sign = p.signum() as i64;
        return maxima(&input.abs()?.mul(sign)?, pooling, false)?[0].mul(sign);
    }
    let taps: f64 = pooling.axes.iter().flatten().map(|axis| axis.kernel as f64).product();
    let sums = averages(&input.pow(p)?, pooling, true, None)?.mul(taps)?;
    // A window of zeros passes on no gradient.
    sums.eq(0)?.choose(&sums.detach(), &sums)?.pow(p.recip())
}

/// The positions `[.., count, kernel]` of the windows along one axis, given a number from 0 to 1 for each plane.
fn fractional_windows(size: &Dim, count: &Dim, kernel: usize, samples: &Tensor) -> Result<Tensor> {
    let (device, samples) = (samples.device(), samples.unsqueeze(-1)?);
    let (slack, places) = (Tensor::of_size(size - kernel, device)?, Tensor::positions(count, device)?);
    let step = slack.to_dtype(samples.dtype())?.div_size((count - 1).max(1))?;
    let reach = |position: &Tensor| position.mul(&step)?.to_dtype(DType::Int64);
    let starts = reach(&samples.add(&places)?)?.sub(&reach(&samples)?)?.clamp_min(0)?.minimum(&slack)?;
    let starts = places.eq(&Tensor::of_size(count - 1, device)?)?.choose(&slack, &starts)?;
    starts.unsqueeze(-1)?.add(&Tensor::positions(kernel, device)?)
}

macro_rules! derived {
    ($($rank:literal: $unpool:ident $power:ident;)*) => {
        /// Pooling that is written in other ops. A stride of `None` is the kernel's size.
        #[ops]
        impl DerivedPoolingOps for Tensor {
            $(
                /// Puts maxima back at their `indices`, with zeros between them.
                #[op(functional)]
                fn $unpool(
                    &self,
                    indices: &Tensor,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(&[0])] padding: &[i64],
                    output_size: Option<&[Dim]>,
                ) -> Result<Tensor> {
                    unpool($rank, [self, indices], kernel_size, stride, padding, output_size)
                }

                /// The `norm_type`-th root of each window's sum of such powers.
                #[op(functional)]
                fn $power(
                    &self,
                    norm_type: f64,
                    kernel_size: &[i64],
                    stride: Option<&[i64]>,
                    #[default(false)] ceil_mode: bool,
                ) -> Result<Tensor> {
                    power_pool($rank, self, norm_type, kernel_size, stride, ceil_mode)
                }
            )*

            /// The maxima of randomly spaced windows along the last `rank` dimensions, and their indices.
            #[op(private)]
            fn fractional_max_pool(
                &self,
                rank: i64,
                kernel_size: &[i64],
                output_size: Option<&[Dim]>,
                output_ratio: Option<&[f64]>,
                samples: Option<&Tensor>,
            ) -> Result<(Tensor, Tensor)> {
                fractional(self, rank, kernel_size, output_size, output_ratio, samples)
            }

            /// Divides each element by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels around it.
            #[op(functional)]
            fn local_response_norm(
                &self,
                size: i64,
                #[default(1e-4)] alpha: f64,
                #[default(0.75)] beta: f64,
                #[default(1.0)] k: f64,
            ) -> Result<Tensor> {
                let shape = self.shape();
                ensure!(shape.len() > 2, Value, "the input needs 3 or more dimensions, but has the shape {shape:?}");
                ensure!(size > 0, Runtime, "size must be positive, not {size}");
                if self.numel() == 0 {
                    return Ok(self.clone());
                }
                let squares = self.mul(self)?.reshape(shape![&shape[0], 1, &shape[1], Dim::product(&shape[2..])])?;
                let padded = squares.constant_pad_nd(shape![0, 0, size / 2, (size - 1) / 2])?;
                let means = padded.avg_pool2d_with(&[size, 1], Some(&[1]), &[0], false, true, None)?;
                self.div(&means.reshape(shape)?.mul(alpha)?.add(k)?.pow(beta)?)
            }
        }
    };
}

derived! {
    1: max_unpool1d lp_pool1d;
    2: max_unpool2d lp_pool2d;
    3: max_unpool3d lp_pool3d;
}

fn fractional(
    input: &Tensor,
    rank: i64,
    kernel_size: &[i64],
    output_size: Option<&[Dim]>,
    output_ratio: Option<&[f64]>,
    samples: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    ensure!(matches!(rank, 2 | 3), Value, "2 or 3 dimensions can be pooled, not {rank}");
    let rank = rank as usize;
    let (kernel, (leading, sizes)) =
        (per_axis("kernel_size", kernel_size, rank, 1)?, split_shape(input, rank)?);
    check_dtype(input, false)?;
    check_filled(input, rank + 1)?;
    let counts: Shape = match (output_size, output_ratio) {
        (Some(counts), _) if counts.len() == rank => counts.into(),
        (None, Some(ratios)) if ratios.len() == rank => sizes
            .iter()
            .zip(ratios)
            .map(|(size, &ratio)| crate::image::scaled_size(size, ratio))
            .collect::<Result<_>>()?,
        _ => bail!(Value, "output_size or output_ratio must give {rank} numbers"),
    };
    let fits =
        (0..rank).all(|at| counts[at].require_ge(1) && (&counts[at] + kernel[at] - 1).require_le(&sizes[at]));
    ensure!(fits, Runtime, "{counts:?} different windows of {kernel:?} do not fit into {sizes:?}");
    let planes = [leading, &[Dim::from(rank)]].concat();
    let samples = match samples {
        None => Tensor::rand_with(&planes, None, input.options())?,
        Some(samples) => {
            let (given, batch) = (samples.shape(), Dim::product(&leading[..leading.len() - 1]));
            let fits = given.len() == 3
                && batch.require_le(&given[0])
                && Dim::require_all_eq(&given[1..], &planes[planes.len() - 2..]);
            ensure!(
                fits && samples.dtype() == input.dtype(),
                Runtime,
                "the samples must be {} of shape {planes:?}, not {samples:?}",
                input.dtype()
            );
            samples.detach().narrow(0, 0, batch)?.reshape(&planes)?
        }
    };

    // Positions within a plane, laid out as [leading.., counts.., kernel..].
    let mut positions = Tensor::of_size(0, input.device())?;
    for at in 0..rank {
        // PyTorch hands out the samples of an image from its last axis, and those of a volume from its first.
        let own = samples.select(-1, if rank == 2 { 1 - at } else { at })?.to_dtype(input.dtype().lane())?;
        let mut shape: Shape = smallvec![Dim::from(1); 2 * rank];
        (shape[at], shape[rank + at]) = (counts[at].clone(), kernel[at].into());
        let along = fractional_windows(&sizes[at], &counts[at], kernel[at], &own)?
            .reshape(&[leading, &shape[..]].concat())?;
        positions = positions.mul(&Tensor::of_size(&sizes[at], input.device())?)?.add(&along)?;
    }
    let (first, positions) = (leading.len() as i64, positions.flatten_with(-(rank as i64), -1)?);
    let windows = input.flatten_with(first, -1)?.gather(-1, &positions.flatten_with(first, -1)?)?;
    let (values, taps) = windows.reshape(positions.shape())?.max_dim(-1)?;
    Ok((values, positions.gather(-1, &taps.unsqueeze(-1)?)?.select(-1, 0)?))
}
