//! Softmax, its logarithm and cross-entropy, with their gradients.

#[cfg(test)]
mod tests;

use crate::dispatch;
use crate::math::{self, Real};
use crate::pool::{self, SharedSlice};
use crate::rows::{self, per_task};
use crate::simd::Level;

/// Columns that are normalised together when the axis is not the last.
const TILE: usize = 256;
/// Rows whose logarithms are taken together.
const GROUP: usize = 16;

/// The middle axis of contiguous data of shape `[outer, len, inner]`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub inner: usize,
}

/// Softmax along `axis`, or its logarithm.
pub fn forward<T: Real>(level: Level, input: &[T], axis: Axis, log: bool, output: &mut [T]) {
    assert_eq!(input.len(), output.len());
    if axis.inner != 1 {
        return for_each_tile(axis, output, |tile| dispatch!(level, _ => forward_tile(input, log, tile)));
    }
    for_each_block(axis.len, output, |start, output| {
        let input = &input[start..][..output.len()];
        if !log {
            return scaled_softmax(level, input, axis.len, output, &|_| T::ONE);
        }
        for (input, output) in input.chunks(GROUP * axis.len).zip(output.chunks_mut(GROUP * axis.len)) {
            let [maxima, log_sums] = normalisers(level, input, axis.len);
            dispatch!(level, _ => for (row, y) in output.chunks_mut(axis.len).enumerate() {
                let (max, log_sum) = (maxima[row], log_sums[row]);
                rows::map([&input[row * axis.len..]], y, |[x]| x - max - log_sum);
            })
        }
    });
}

/// The gradient of the input of [`forward`], from that of its `output`.
pub fn backward<T: Real>(
    level: Level,
    grad: &[T],
    output: &[T],
    axis: Axis,
    log: bool,
    input_grad: &mut [T],
) {
    assert!(grad.len() == output.len() && grad.len() == input_grad.len());
    if axis.inner != 1 {
        return for_each_tile(
            axis,
            input_grad,
            |tile| dispatch!(level, _ => backward_tile([grad, output], log, tile)),
        );
    }
    for_each_block(axis.len, input_grad, |start, block| {
        dispatch!(level, _ => for (row, input_grad) in block.chunks_mut(axis.len).enumerate() {
            let [grad, output] = rows::cut([grad, output], start + row * axis.len, axis.len);
            if log {
                let [sum] = rows::sums([grad], |grad| grad);
                rows::map([grad, output], input_grad, #[inline(always)] |[g, y]| g - math::exp(y) * sum);
            } else {
                let [sum] = rows::sums([grad, output], |[g, y]| [g * y]);
                rows::map([grad, output], input_grad, |[g, y]| (g - sum) * y);
            }
        })
    });
}

/// `-log_softmax(row)[target]` for each row of `classes` logits, or zero where `target` gives none.
pub fn cross_entropy<T: Real>(
    level: Level,
    logits: &[T],
    classes: usize,
    target: &(dyn Fn(usize) -> Option<usize> + Sync),
    losses: &mut [T],
) {
    assert_eq!(logits.len(), losses.len() * classes);
    pool::for_each_chunk(losses, per_task(losses.len(), classes), |first, losses| {
        for (first, losses) in (first..).step_by(GROUP).zip(losses.chunks_mut(GROUP)) {
            let logits = &logits[first * classes..][..losses.len() * classes];
            let [maxima, log_sums] = normalisers(level, logits, classes);
            for (row, loss) in losses.iter_mut().enumerate() {
                let pick = |class| log_sums[row] - (logits[row * classes..][..classes][class] - maxima[row]);
                *loss = target(first + row).map_or(T::ZERO, pick);
            }
        }
    });
}

/// The gradient of the logits of [`cross_entropy`], given that of each row's loss.
pub fn cross_entropy_backward<T: Real>(
    level: Level,
    logits: &[T],
    classes: usize,
    target: &(dyn Fn(usize) -> Option<usize> + Sync),
    grad: &(dyn Fn(usize) -> T + Sync),
    logits_grad: &mut [T],
) {
    assert_eq!(logits.len(), logits_grad.len());
    for_each_block(classes, logits_grad, |start, block| {
        let first = start / classes;
        scaled_softmax(level, &logits[start..][..block.len()], classes, block, &|row| grad(first + row));
        for (row, logits_grad) in (first..).zip(block.chunks_mut(classes)) {
            match target(row) {
                Some(class) => logits_grad[class] -= grad(row),
                None => logits_grad.fill(T::ZERO),
            }
        }
    });
}

/// The two terms of the log-sum-exp of up to [`GROUP`] rows. Adding them would lose digits.
fn normalisers<T: Real>(level: Level, group: &[T], len: usize) -> [[T; GROUP]; 2] {
    const SHORT: usize = 32;
    let (mut maxima, mut sums) = ([T::ZERO; GROUP], [T::ZERO; GROUP]);
    dispatch!(level, _ => {
        for (max, row) in maxima.iter_mut().zip(group.chunks(len.max(1))) {
            *max = rows::max(row);
        }
        if len < SHORT {
            // Short rows would leave most of a vector empty.
            let terms = &mut [T::ZERO; GROUP * SHORT][..group.len()];
            for (row, terms) in terms.chunks_mut(len.max(1)).enumerate() {
                let max = maxima[row];
                rows::map([&group[row * len..]], terms, |[x]| x - max);
            }
            exponentiate(terms);
            for (sum, terms) in sums.iter_mut().zip(terms.chunks(len.max(1))) {
                *sum = terms.iter().copied().sum();
            }
        } else {
            for ((sum, max), row) in sums.iter_mut().zip(maxima).zip(group.chunks(len)) {
                [*sum] = rows::sums([row], #[inline(always)] |[x]| [math::exp_nonpositive(x - max)]);
            }
        }
        for sum in &mut sums {
            *sum = math::ln(*sum);
        }
    });
    [maxima, sums]
}

#[inline(always)]
fn exponentiate<T: Real>(nonpositive: &mut [T]) {
    for x in nonpositive {
        *x = math::exp_nonpositive(*x);
    }
}

/// The softmax of each row of a block that fits the cache, times `scale(row)`.
fn scaled_softmax<T: Real>(
    level: Level,
    input: &[T],
    len: usize,
    output: &mut [T],
    scale: &dyn Fn(usize) -> T,
) {
    dispatch!(level, _ => {
        for (x, y) in input.chunks(len).zip(output.chunks_mut(len)) {
            let max = rows::max(x);
            rows::map([x], y, |[x]| x - max);
        }
        // One loop across the rows fills the vectors however short they are.
        exponentiate(output);
        for (row, y) in output.chunks_mut(len).enumerate() {
            let factor = scale(row) / rows::sums([y], |y| y)[0];
            for y in y {
                *y *= factor;
            }
        }
    })
}

/// Calls `task(start, block)` on blocks of whole rows.
fn for_each_block<T: Real>(len: usize, output: &mut [T], task: impl Fn(usize, &mut [T]) + Sync) {
    if !output.is_empty() {
        pool::for_each_chunk(output, per_task(output.len() / len, len) * len, task);
    }
}

/// Neighbouring columns of one `[len, inner]` matrix of the output, which no other tile shares.
struct Tile<'a, T> {
    output: &'a SharedSlice<'a, T>,
    axis: Axis,
    start: usize,
    width: usize,
}

impl<T> Tile<'_, T> {
    #[inline(always)]
    fn read<'a, const K: usize>(&self, inputs: [&'a [T]; K], row: usize) -> [&'a [T]; K] {
        rows::cut(inputs, self.start + row * self.axis.inner, self.width)
    }

    #[inline(always)]
    fn write(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.axis.len);
        let start = self.start + row * self.axis.inner;
        // SAFETY: tiles are disjoint, and this one stays borrowed while the slice lives.
        unsafe { self.output.slice(start..start + self.width) }
    }
}

fn for_each_tile<T: Real>(axis: Axis, output: &mut [T], task: impl Fn(Tile<T>) + Sync) {
    if output.is_empty() {
        return;
    }
    let across = axis.inner.div_ceil(TILE);
    let tiles = output.len() / (axis.len * axis.inner) * across;
    let output = &SharedSlice::new(output);
    pool::for_each_range(tiles, per_task(tiles, axis.len * axis.inner.min(TILE)), |tiles| {
        for tile in tiles {
            let column = tile % across * TILE;
            let start = tile / across * axis.len * axis.inner + column;
            task(Tile { output, axis, start, width: TILE.min(axis.inner - column) });
        }
    });
}

#[inline(always)]
fn forward_tile<T: Real>(input: &[T], log: bool, mut tile: Tile<T>) {
    let (maxima, factors) = (&mut [T::NEG_INFINITY; TILE][..tile.width], &mut [T::ZERO; TILE][..tile.width]);
    let sums = &mut [0.0; TILE][..tile.width];
    for row in 0..tile.axis.len {
        rows::update(tile.read([input], row), maxima, |max, [x]| max.at_least(x));
    }
    for row in 0..tile.axis.len {
        let ([x], y) = (tile.read([input], row), tile.write(row));
        rows::map(
            [x, maxima],
            y,
            #[inline(always)]
            |[x, max]| math::exp_nonpositive(x - max),
        );
        rows::update([y], sums, |sum, [y]| sum + y.cast::<f64>());
    }
    rows::update(
        [sums],
        factors,
        #[inline(always)]
        |_, [sum]| {
            if log { math::ln(T::from_f64(sum)) } else { T::from_f64(sum).recip() }
        },
    );
    for row in 0..tile.axis.len {
        let ([x], y) = (tile.read([input], row), tile.write(row));
        if log {
            rows::map([x, maxima, factors], y, |[x, max, log_sum]| x - max - log_sum);
        } else {
            rows::update([factors], y, |y, [factor]| y * factor);
        }
    }
}

#[inline(always)]
fn backward_tile<T: Real>(grad_and_output: [&[T]; 2], log: bool, mut tile: Tile<T>) {
    let (wide_sums, sums) = (&mut [0.0; TILE][..tile.width], &mut [T::ZERO; TILE][..tile.width]);
    for row in 0..tile.axis.len {
        let terms = tile.read(grad_and_output, row);
        rows::update(terms, wide_sums, |sum, [g, y]| sum + (if log { g } else { g * y }).cast::<f64>());
    }
    rows::update([wide_sums], sums, |_, [sum]| T::from_f64(sum));
    for row in 0..tile.axis.len {
        let ([grad, output], input_grad) = (tile.read(grad_and_output, row), tile.write(row));
        if log {
            rows::map(
                [grad, output, sums],
                input_grad,
                #[inline(always)]
                |[g, y, sum]| g - math::exp(y) * sum,
            );
        } else {
            rows::map([grad, output, sums], input_grad, |[g, y, sum]| (g - sum) * y);
        }
    }
}
