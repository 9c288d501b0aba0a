//! Shares out the lines of an array among tasks that each write whole lines.

use super::Extents;
use crate::pool;

/// The most lines that advance together.
pub(crate) const STRIP: usize = 64;
pub(crate) const TASK: usize = 1 << 14;

/// Calls `task(line, start, width)` for each strip of neighbouring lines. The first has the number
/// `line`, and begins at element `start`.
pub(crate) fn for_each_strip(extents: Extents, task: impl Fn(usize, usize, usize) + Sync) {
    for_each_strip_of(STRIP, extents, task);
}

/// As [`for_each_strip`], for strips of at most `most` lines.
pub(crate) fn for_each_strip_of(most: usize, extents: Extents, task: impl Fn(usize, usize, usize) + Sync) {
    let Extents { outer, len, inner } = extents;
    if len == 0 || inner == 0 {
        return;
    }
    let strips = inner.div_ceil(most);
    pool::for_each_range(outer * strips, TASK / (len * inner.min(most)), |units| {
        for unit in units {
            let (matrix, column) =
                if strips == 1 { (unit, 0) } else { (unit / strips, unit % strips * most) };
            task(matrix * inner + column, matrix * len * inner + column, most.min(inner - column));
        }
    });
}
