//! Convolution of integers, which is exact, wraps on overflow, and is too rare to tune.

use super::{Geometry, Pass};
use crate::pool;

/// Adds `pass`, which must not be the weight's gradient, to `result`. No operand may be empty.
pub fn accumulate(geometry: &Geometry, pass: Pass, [source, weight]: [&[i64]; 2], result: &mut [i64]) {
    assert_ne!(pass, Pass::WeightGradient);
    let Geometry { batch, groups, inputs, outputs, axes, .. } = *geometry;
    let forward = pass == Pass::Forward;
    let (sources, targets) = if forward { (inputs, outputs) } else { (outputs, inputs) };
    let (source_plane, target_plane) =
        (source.len() / (batch * groups * sources), result.len() / (batch * groups * targets));
    // Extends a position in the input, the filter and the output by each tap that meets the input.
    let meetings = |axis: usize, [input, filter, output]: [usize; 3]| {
        let axis = axes[axis];
        let pairs = (0..axis.kernel).flat_map(move |tap| (0..axis.output).map(move |at| (tap, at)));
        pairs.filter_map(move |(tap, at)| {
            let read = (at * axis.stride + tap * axis.dilation)
                .checked_sub(axis.padding)
                .filter(|&read| read < axis.input)?;
            Some([input * axis.input + read, filter * axis.kernel + tap, output * axis.output + at])
        })
    };
    pool::for_each_chunk(result, target_plane, |start, totals| {
        let (image_group, target) = (start / target_plane / targets, start / target_plane % targets);
        for channel in 0..sources {
            let (output, input) = if forward { (target, channel) } else { (channel, target) };
            let filter =
                &weight[((image_group % groups * outputs + output) * inputs + input) * geometry.taps()..];
            let plane = &source[(image_group * sources + channel) * source_plane..];
            let all = meetings(0, [0; 3])
                .flat_map(|outer| meetings(1, outer))
                .inspect(|_| crate::interrupt::poll())
                .flat_map(|outer| meetings(2, outer));
            all.for_each(|[input, tap, output]| {
                let (from, to) = if forward { (input, output) } else { (output, input) };
                totals[to] = totals[to].wrapping_add(plane[from].wrapping_mul(filter[tap]));
            });
        }
    });
}
