//! Stores that go past the caches. An ordinary store first reads its line from memory, which is a third of
//! the traffic of a copy, and gains nothing if the result is too large to stay in a cache.

use crate::simd::LINE;

/// From this many bytes, a result and its source no longer fit a typical last-level cache together.
pub const UNCACHED: usize = 24 << 20;
/// So many bytes are read and then written. Much more, and the reads and the writes no longer overlap.
pub const STRIP: usize = 1024;
/// How far ahead of its use a source is fetched.
pub const AHEAD: usize = 2048;

/// One thread's streaming stores. Dropping it orders them before whatever the thread does next.
pub struct Stream(());

impl Stream {
    pub fn new() -> Stream {
        Stream(())
    }

    /// Copies, and meanwhile calls `fetch` with the offset of each whole line.
    ///
    /// # Safety
    /// Nothing may touch `target` again until this stream is dropped.
    #[inline(always)]
    pub unsafe fn copy(&self, target: &mut [u8], source: &[u8], fetch: impl Fn(usize)) {
        let head = (target.as_ptr().addr().wrapping_neg() % LINE).min(target.len());
        let ((target_head, target), (source_head, source)) =
            (target.split_at_mut(head), source.split_at(head));
        let ((lines, target_tail), (given, source_tail)) =
            (target.as_chunks_mut::<LINE>(), source.as_chunks::<LINE>());
        for (index, (line, given)) in lines.iter_mut().zip(given).enumerate() {
            fetch(head + index * LINE);
            #[cfg(target_arch = "x86_64")]
            for at in (0..LINE).step_by(16) {
                use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
                // SAFETY: both have these 16 bytes, `line` is aligned, and the caller awaits the fence.
                unsafe {
                    _mm_stream_si128(
                        line[at..].as_mut_ptr().cast(),
                        _mm_loadu_si128(given[at..].as_ptr().cast()),
                    )
                };
            }
            // Arm's cores notice whole lines being written by themselves.
            #[cfg(not(target_arch = "x86_64"))]
            line.copy_from_slice(given);
        }
        if head > 0 || !target_tail.is_empty() {
            target_head.copy_from_slice(source_head);
            target_tail.copy_from_slice(source_tail);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stretch_is_copied_and_nothing_else() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..70).flat_map(|start| [0, 1, 63, 64, 65, 200].map(|len| (start, len))) {
            let (mut got, mut expected) = ([0; 300], [0; 300]);
            // SAFETY: the stream ends with this statement.
            unsafe { Stream::new().copy(&mut got[start..start + len], &source[3..3 + len], |_| {}) };
            expected[start..start + len].copy_from_slice(&source[3..3 + len]);
            assert_eq!(got, expected);
        }
    }
}
