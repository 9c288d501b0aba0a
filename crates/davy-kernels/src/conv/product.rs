//! The one inner loop of all convolutions: a matrix product whose operands are found through tables.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::vector::{Float, Vector, lanes_of, load, store};
use crate::dispatch;
use crate::simd::{LINE, Level, prefetch};

/// Pairs of offsets, and a bound on them that spares the loops from checking each.
#[derive(Debug, Default)]
pub struct Table {
    pairs: Vec<[usize; 2]>,
    most: [usize; 2],
}

impl Table {
    pub fn new(pairs: Vec<[usize; 2]>) -> Table {
        Table { most: most(&pairs), pairs }
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    pub fn first(&self, count: usize) -> Offsets<'_> {
        let pairs = &self.pairs[..count];
        Offsets { pairs, most: if count == self.len() { self.most } else { most(pairs) } }
    }

    pub fn all(&self) -> Offsets<'_> {
        self.first(self.len())
    }
}

fn most(pairs: &[[usize; 2]]) -> [usize; 2] {
    pairs.iter().fold([0, 0], |most, pair| [most[0].max(pair[0]), most[1].max(pair[1])])
}

/// The start of a [`Table`].
#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    pairs: &'a [[usize; 2]],
    most: [usize; 2],
}

impl<'a> Offsets<'a> {
    pub fn pairs(self) -> &'a [[usize; 2]] {
        self.pairs
    }

    pub fn most(self) -> [usize; 2] {
        self.most
    }
}

/// Rows of memory to fetch bit by bit during a product, which hides the wait for them.
#[derive(Clone, Copy, Default)]
pub struct Ahead {
    /// The address of the first row. It is never dereferenced.
    pub start: usize,
    pub rows: usize,
    /// In bytes.
    pub len: usize,
    pub pitch: usize,
}

impl Ahead {
    /// Fetches up to `lines` more cache lines, of which `done` bytes of the first row have been.
    #[inline(always)]
    fn fetch(&mut self, lines: usize, done: &mut usize) {
        for _ in 0..lines {
            if self.rows == 0 {
                return;
            }
            prefetch(std::ptr::without_provenance::<u8>(self.start + *done));
            *done += LINE;
            if *done >= self.len + LINE {
                (self.start, self.rows, *done) = (self.start + self.pitch, self.rows - 1, 0);
            }
        }
    }
}

/// For each row `[i, k]`, `c[k..]` is the sum over all terms `[j, l]` of `a[i + j]` times `b[l..]`.
pub struct Product<'a> {
    pub rows: Offsets<'a>,
    pub terms: Offsets<'a>,
    /// The length of a row of `b` and of `c`: one vector or two.
    pub vectors: usize,
    /// Whether an element of `a` is a vector, and not one number for all lanes.
    pub lanewise: bool,
    /// Whether to add to `c`.
    pub accumulate: bool,
    /// Each operand is cut into this many equal parts, which make independent products.
    pub parts: usize,
    /// What the caller will read next.
    pub ahead: Ahead,
}

impl Product<'_> {
    pub fn run<T: Float>(&self, level: Level, a: &[T], b: &[T], c: &mut [T]) {
        match (self.vectors, self.lanewise) {
            (1, false) => dispatch!(level, simd => self.run_as::<_, T, 1, false>(simd, a, b, c)),
            (1, true) => dispatch!(level, simd => self.run_as::<_, T, 1, true>(simd, a, b, c)),
            (_, false) => dispatch!(level, simd => self.run_as::<_, T, 2, false>(simd, a, b, c)),
            (_, true) => dispatch!(level, simd => self.run_as::<_, T, 2, true>(simd, a, b, c)),
        }
    }

    #[inline(always)]
    fn run_as<S: Simd, T: Float, const VECTORS: usize, const LANEWISE: bool>(
        &self,
        simd: S,
        a: &[T],
        b: &[T],
        c: &mut [T],
    ) {
        let lanes = lanes_of::<S, T>(simd);
        let lens = [a.len(), b.len(), c.len()].map(|len| len / self.parts);
        assert!(self.rows.most[0] + self.terms.most[0] + if LANEWISE { lanes } else { 1 } <= lens[0]);
        assert!(
            self.terms.most[1] + VECTORS * lanes <= lens[1] && self.rows.most[1] + VECTORS * lanes <= lens[2]
        );
        let (mut ahead, mut done) = (self.ahead, 0);
        let tiles = self.parts * self.rows.pairs.len().div_ceil(6);
        let lines = (ahead.rows * (ahead.len / LINE + 2)).div_ceil(tiles.max(1)).min(self.terms.pairs.len());
        for part in 0..self.parts {
            let mut rows = self.rows.pairs;
            // SAFETY: the largest offsets are within a part, as checked above.
            unsafe {
                let (a, b) = (a.as_ptr().add(part * lens[0]), b.as_ptr().add(part * lens[1]));
                let c = c.as_mut_ptr().add(part * lens[2]);
                // Sixes and fours make up any even number from four on.
                while rows.len() > 8 || matches!(rows.len(), 5 | 6) {
                    ahead.fetch(lines, &mut done);
                    rows = self.tile::<S, T, 6, VECTORS, LANEWISE>(simd, rows, a, b, c);
                }
                while !rows.is_empty() {
                    ahead.fetch(lines, &mut done);
                    rows = self.tile::<S, T, 4, VECTORS, LANEWISE>(simd, rows, a, b, c);
                }
            }
        }
    }

    /// Computes up to `ROWS` of `rows` in registers, and returns the others.
    ///
    /// # Safety
    /// All offsets must be within the operands.
    #[inline(always)]
    unsafe fn tile<'r, S: Simd, T: Float, const ROWS: usize, const VECTORS: usize, const LANEWISE: bool>(
        &self,
        simd: S,
        rows: &'r [[usize; 2]],
        a: *const T,
        b: *const T,
        c: *mut T,
    ) -> &'r [[usize; 2]] {
        let (lanes, zero) = (lanes_of::<S, T>(simd), Vector::<S, T>::splat(simd, T::default()));
        let (rows, rest) = rows.split_at(rows.len().min(ROWS));
        let mut sums = [[zero; VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            let mut starts = [a; ROWS];
            for (index, start) in starts.iter_mut().enumerate() {
                *start = a.add(rows[index.min(rows.len() - 1)][0]);
            }
            for &[left, right] in self.terms.pairs {
                let mut factors = [zero; VECTORS];
                for (vector, factor) in factors.iter_mut().enumerate() {
                    *factor = load(simd, b.add(right + vector * lanes));
                }
                for row in 0..ROWS {
                    let at = starts[row].add(left);
                    let value = if LANEWISE { load(simd, at) } else { Vector::<S, T>::splat(simd, *at) };
                    for vector in 0..VECTORS {
                        sums[row][vector] = value.mul_add(factors[vector], sums[row][vector]);
                    }
                }
            }
            for (index, sums) in sums.into_iter().enumerate() {
                let Some(row) = rows.get(index) else { break };
                for (vector, sum) in sums.into_iter().enumerate() {
                    let to = c.add(row[1] + vector * lanes);
                    store::<S, T>(if self.accumulate { sum + load(simd, to.cast_const()) } else { sum }, to);
                }
            }
        }
        rest
    }
}
