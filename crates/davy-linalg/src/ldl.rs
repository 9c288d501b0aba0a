//! `L D L^T` with blocks of one or two rows in `D`. A pivot counts rows from one, and is negative in both
//! rows of a larger block. A swap applies only to the columns from its own on.

use crate::matrix::{Matrix, Number, largest, subtract_multiple};
use crate::{Failure, Result};

/// The element across the diagonal.
fn mirror<T: Number>(x: T, hermitian: bool) -> T {
    if hermitian { x.conj() } else { x }
}

/// Solves `[[first, mirror(off)], [off, second]] x = b`, where `off` is the largest.
fn solve_block<T: Number>([first, off, second]: [T; 3], b: [T; 2], hermitian: bool) -> [T; 2] {
    let above = mirror(off, hermitian);
    let (first, second, b) = (first.over(above), second.over(off), [b[0].over(above), b[1].over(off)]);
    let determinant = first * second - T::of(1.0);
    [(second * b[0] - b[1]).over(determinant), (first * b[1] - b[0]).over(determinant)]
}

/// The row to bring up at step `k`, and the size of the block.
fn choose_pivot<T: Number>(a: &[T], n: usize, k: usize) -> (usize, usize) {
    // Bounds the growth of the elements best.
    let threshold = (1.0 + 17f64.sqrt()) / 8.0;
    let size = |i: usize, j: usize| a[i.max(j) + i.min(j) * n].l1_norm();
    if k + 1 == n {
        return (k, 1);
    }
    let row = k + 1 + largest(&a[k * n..][k + 1..n]);
    let (diagonal, in_column) = (size(k, k), size(row, k));
    if diagonal >= threshold * in_column || (diagonal + in_column).is_nan() {
        return (k, 1);
    }
    let in_row = (k..n).filter(|&j| j != row).map(|j| size(row, j)).fold(0.0, f64::max);
    match () {
        () if diagonal >= threshold * in_column * (in_column / in_row) => (k, 1),
        () if size(row, row) >= threshold * in_row => (row, 1),
        () => (row, 2),
    }
}

/// Swaps rows and columns `near < far` in the lower triangle, from column `start` on.
fn swap_both<T: Number>(a: &mut [T], n: usize, start: usize, [near, far]: [usize; 2], hermitian: bool) {
    (start..near).for_each(|j| a.swap(near + j * n, far + j * n));
    (far + 1..n).for_each(|i| a.swap(i + near * n, i + far * n));
    a.swap(near + near * n, far + far * n);
    a[far + near * n] = mirror(a[far + near * n], hermitian);
    for between in near + 1..far {
        let (down, across) = (between + near * n, far + between * n);
        (a[down], a[across]) = (mirror(a[across], hermitian), mirror(a[down], hermitian));
    }
}

pub fn ldl<T: Number>(mut matrix: Matrix<T>, hermitian: bool) -> (Vec<i64>, usize) {
    matrix.clear_above_diagonal();
    let (a, n, mut pivots, mut first_zero) = (matrix.data, matrix.rows, Vec::new(), None);
    while pivots.len() < n {
        let k = pivots.len();
        if hermitian {
            (k..n).for_each(|i| a[i + i * n] = T::of(a[i + i * n].re()));
        }
        let (row, size) = choose_pivot(a, n, k);
        if row != k + size - 1 {
            swap_both(a, n, k, [k + size - 1, row], hermitian);
        }
        let pivot = row as i64 + 1;
        pivots.resize(k + size, if size == 1 { pivot } else { -pivot });
        let (block, rest) = a[k * n..].split_at_mut(size * n);
        if size == 1 && (block[k] == T::default() || block[k].is_nan()) {
            first_zero = first_zero.or(Some(k + 1));
            continue;
        }
        for (j, column) in (k + size..n).zip(rest.chunks_exact_mut(n)) {
            let mirrored = |part: usize| mirror(block[part * n + j], hermitian);
            let factors = match size {
                1 => [mirrored(0).over(block[k]); 2],
                _ => solve_block([block[k], block[k + 1], block[n + k + 1]], [0, 1].map(mirrored), hermitian),
            };
            for (source, factor) in block.chunks_exact_mut(n).zip(factors) {
                subtract_multiple(&mut column[j..], &source[j..], factor);
                source[j] = mirror(factor, hermitian);
            }
        }
    }
    (pivots, first_zero.unwrap_or(0))
}

/// Each block's first row, its size, and the row that was swapped with its last.
fn blocks(pivots: &[i64]) -> Result<Vec<[usize; 3]>> {
    let (mut blocks, mut k) = (Vec::new(), 0);
    while let Some(&pivot) = pivots.get(k) {
        let (row, size) = (pivot.unsigned_abs() as usize, if pivot < 0 { 2 } else { 1 });
        if !(1..=pivots.len()).contains(&row) || pivots.get(k + size - 1) != Some(&pivot) {
            return Err(Failure::BadPivot(pivot));
        }
        blocks.push([k, size, row - 1]);
        k += size;
    }
    Ok(blocks)
}

pub fn ldl_solve<T: Number>(
    factors: Matrix<T>,
    pivots: &[i64],
    mut b: Matrix<T>,
    hermitian: bool,
) -> Result<()> {
    let (a, n, blocks) = (&*factors.data, factors.rows, blocks(pivots)?);
    for x in b.each_column() {
        for &[k, size, row] in &blocks {
            x.swap(k + size - 1, row);
            let (known, below) = x.split_at_mut(k + size);
            (k..k + size).for_each(|j| subtract_multiple(below, &a[j * n..][k + size..n], known[j]));
            let corner = k + k * n;
            if size == 1 {
                x[k] = x[k].over(if hermitian { T::of(a[corner].re()) } else { a[corner] });
            } else {
                [x[k], x[k + 1]] =
                    solve_block([a[corner], a[corner + 1], a[corner + n + 1]], [x[k], x[k + 1]], hermitian);
            }
        }
        for &[k, size, row] in blocks.iter().rev() {
            for j in k..k + size {
                x[j] = (k + size..n).fold(x[j], |sum, i| sum - mirror(a[i + j * n], hermitian) * x[i]);
            }
            x.swap(k + size - 1, row);
        }
    }
    Ok(())
}
