//! A contiguous tensor and a second operand that is a number, a row or a column. These are the commonest
//! broadcasts, and need no buffer.

use bytemuck::cast_slice;

use super::{GRAIN, Loop, Source};
use crate::dtype::DType;
use crate::view::{View, ViewMut};
use crate::walk::Walk;
use crate::{pool, stream};

/// A call for each shorter row than this would cost more than a buffer.
const SHORTEST_ROW: usize = 64;

/// Does nothing, and gives `None`, for other operands.
#[inline]
pub fn run(output: &mut ViewMut, sources: &[Source], lane: DType, kernel: &Loop) -> Option<()> {
    let &[Source::View(first), second] = sources else { return None };
    let (layout, numel, read, written) = (output.layout(), output.numel(), lane.size(), kernel.result.size());
    let lies_ready = |view: &View| view.dtype() == lane && view.is_contiguous() && view.numel() == numel;
    (lies_ready(&first) && layout.is_contiguous() && kernel.result == output.dtype()).then_some(())?;
    (numel > 0 && numel * written < 2 * stream::UNCACHED).then_some(())?;
    let (first, grain) = (first.data::<u8>(), written * if numel <= 2 * GRAIN { numel } else { GRAIN });
    match second {
        Source::Constant(value) => {
            let (with_number, number) = (kernel.with_number?, cast_slice(&value.0)[0]);
            pool::for_each_chunk(output.data(), grain, |start, output| {
                with_number(output, &first[start / written * read..], number)
            });
        }
        Source::View(second)
            if second.dtype() == lane && second.numel() < numel && numel >= 16 * SHORTEST_ROW =>
        {
            let walk = Walk::new(layout, [Some(&*second)].into_iter());
            let with_number = match walk.step(1) {
                _ if walk.row() < SHORTEST_ROW => return None,
                0 => Some(kernel.with_number?),
                1 => None,
                _ => return None,
            };
            pool::for_each_chunk(output.data(), grain, |start, output| {
                let (start, len) = (start / written, output.len() / written);
                walk.for_each_run(1, start..start + len, |offset, part| {
                    let (output, len) =
                        (&mut output[part.start * written..part.end * written], part.len() * read);
                    let first = &first[(start + part.start) * read..][..len];
                    match with_number {
                        Some(with_number) => with_number(output, first, second.data()[offset]),
                        None => (kernel.run)(output, &[first, &second.data()[offset * read..][..len]]),
                    }
                });
            });
        }
        _ => return None,
    }
    Some(())
}
