//! Shares a blocked product among threads, a band of rows at a time. Cores differ in speed, above all
//! in a virtual machine, so a thread that has done its own parts joins those of the others.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;

use super::blocked::{Blocking, PackedBlock};
use super::job::Job;
use super::pack::with_workspace;
use super::plan::share;
use super::tile::{ROWS, panel_width};
use super::{Finished, Real, STRETCH};
use crate::memory::OutOfMemory;
use crate::{list, pool};

/// To join a part, a thread may have to pack its columns again. That pays if this many rows are left.
const WORTH_JOINING: usize = 36;

/// A rectangle of the output. Its pieces are each band of its first slab, then of the second and so on.
#[repr(align(128))]
struct Part {
    rows: Range<usize>,
    columns: Range<usize>,
    pieces: usize,
    taken: AtomicUsize,
    /// For each band, the number of slabs that have been added to it.
    added: SmallVec<[AtomicUsize; 16]>,
}

/// A band of one slab. It counts as added even after a panic, so that no thread waits for ever.
struct Piece<'a> {
    slab: usize,
    rows: Range<usize>,
    added: &'a AtomicUsize,
}

impl Drop for Piece<'_> {
    fn drop(&mut self) {
        self.added.fetch_max(self.slab + 1, Release);
    }
}

impl Part {
    /// The next piece, once the slab before it has been added to its band.
    fn take(&self) -> Option<Piece<'_>> {
        let index = Some(self.taken.fetch_add(1, Relaxed)).filter(|&index| index < self.pieces)?;
        let (slab, band) = (index / self.added.len(), index % self.added.len());
        let (rows, added) = (share(self.rows.len(), ROWS, band, self.added.len()), &self.added[band]);
        pool::spin_until(|| added.load(Acquire) >= slab);
        Some(Piece { slab, rows: self.rows.start + rows.start..self.rows.start + rows.end, added })
    }

    fn needs_help(&self) -> bool {
        let (taken, bands) = (self.taken.load(Relaxed), self.added.len());
        let rows_left = || (self.pieces - taken).saturating_mul(self.rows.len()) / bands;
        taken < self.pieces && (taken == 0 || (bands > 1 && rows_left() >= WORTH_JOINING))
    }
}

/// No part of the `down` by `across` grid may be wider than a block. `finished` learns of each band of each.
/// If this fails, it has written nothing.
pub fn run<T: Real>(
    job: &Job<T>,
    blocking: Blocking,
    [down, across]: [usize; 2],
    threads: usize,
    finished: &Finished,
) -> Result<(), OutOfMemory> {
    let slabs = job.depth.div_ceil(blocking.depth);
    let mut parts = list::small_with_room::<[Part; 4]>(down * across)?;
    for index in 0..down * across {
        let rows = share(job.rows, ROWS, index / across, down);
        let columns = share(job.columns, panel_width::<T>(job.level), index % across, across);
        let height = blocking.band_rows(STRETCH / 2, columns.len());
        let bands = if columns.is_empty() { 0 } else { rows.len().div_ceil(height) };
        let mut added = list::small_with_room(bands)?;
        added.extend((0..bands).map(|_| AtomicUsize::new(0)));
        parts.push(Part { rows, columns, pieces: bands * slabs, taken: AtomicUsize::new(0), added });
    }
    let work = |index: usize, has_next: bool, workspace: &mut [T]| {
        let stripe = job.part(0..job.rows, parts[index].columns.clone());
        // Where all parts have one and the same block, going on to the others needs no packing.
        let alike = if across == 1 && slabs == 1 { down } else { 1 };
        let mut sources = parts[index..].iter().chain(&parts[..index]).take(alike).peekable();
        let mut take = || loop {
            match sources.peek()?.take() {
                None => _ = sources.next(),
                piece => return piece,
            }
        };
        let mut next = take();
        while let Some(slab) = next.as_ref().map(|piece| piece.slab) {
            let upcoming = match slab + 1 < slabs {
                true => Some(stripe.nth_slab(blocking.depth, slab + 1).right),
                false => has_next.then(|| stripe.right.from(0, stripe.columns)),
            };
            let mut block =
                PackedBlock::new(stripe.nth_slab(blocking.depth, slab), blocking, upcoming, workspace);
            while let Some(piece) = next.take_if(|piece| piece.slab == slab) {
                block.run(piece.rows.clone());
                if slab + 1 == slabs {
                    finished(piece.rows.clone());
                }
                drop(piece);
                next = take();
            }
        }
    };
    pool::for_each(threads, |seat| {
        let own = share(parts.len(), 1, seat, threads);
        // The others' parts are taken from the end, where their owners are not yet.
        let others = (0..own.start).rev().chain((own.end..parts.len()).rev());
        for index in own.clone().chain(others).filter(|&index| parts[index].needs_help()) {
            with_workspace(|workspace| work(index, own.contains(&(index + 1)), workspace));
        }
    });
    Ok(())
}
