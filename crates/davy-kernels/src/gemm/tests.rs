use std::fmt::Debug;

use super::*;

/// Small integers from a fixed stream. Their sums are exact in every type and in any order.
fn integers<T: Number>(len: usize, seed: usize) -> Vec<T> {
    (0..len).map(|i| T::from_i64(((i + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61) as i64 - 3)).collect()
}

/// Row-major, column-major, both with padding, scattered, and two kinds of broadcast.
fn layouts([rows, columns]: [usize; 2]) -> [[usize; 2]; 7] {
    [[columns, 1], [1, rows], [columns + 3, 1], [1, rows + 5], [2 * columns + 1, 2], [0, 1], [1, 0]]
}

fn operand<T: Number>(shape: [usize; 2], layout: usize, seed: usize) -> (Vec<T>, [usize; 2]) {
    let strides = layouts(shape)[layout % 7];
    let last = shape[0].saturating_sub(1) * strides[0] + shape[1].saturating_sub(1) * strides[1];
    (integers(last + 1, seed), strides)
}

fn check<T: Number + Debug>(level: Level, [m, k, n]: [usize; 3], case: usize) {
    let number = T::from_i64;
    let (a, a_strides) = operand::<T>([m, k], case, 1);
    let (b, b_strides) = operand::<T>([k, n], case / 7, 77);
    let (c, c_strides) = operand::<T>([m, n], case / 3, 999);
    let mut out = integers::<T>(m * (n + 2), 5);
    let mut expected = out.clone();
    for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
        let sum = (0..k).fold(number(0), |sum, p| {
            a[i * a_strides[0] + p * a_strides[1]].times_plus(b[p * b_strides[0] + j * b_strides[1]], sum)
        });
        let term = [number(0), out[i * (n + 2) + j], c[i * c_strides[0] + j * c_strides[1]]][case % 3];
        expected[i * (n + 2) + j] = sum.times_plus(number(2), term.times_plus(number(3), number(0)));
    }
    let addends = [
        Addend::None,
        Addend::Output(number(3)),
        Addend::Matrix(number(3), Matrix::new(&c, [m, n], c_strides)),
    ];
    let product = Product::new(level, Matrix::new(&a, [m, k], a_strides), Matrix::new(&b, [k, n], b_strides));
    product.scaled(number(2)).plus(addends[case % 3]).run(MatrixMut::new(&mut out, [m, n], n + 2)).unwrap();
    assert!(out == expected, "{} {} {m}x{k}x{n}, case {case}", level.name(), T::DTYPE);
}

const LARGE: [[usize; 3]; 12] = [
    [3, 4203, 67],
    [1, 300, 401],
    [5, 1030, 135],
    [16, 260, 130],
    [29, 530, 131],
    [301, 200, 2],
    [103, 600, 150],
    [139, 250, 531],
    [8, 9001, 8],
    [1, 70_001, 1],
    [20, 3, 4200],
    [2, 40, 9000],
];

#[test]
fn small_products_match_a_scalar_loop() {
    let sizes = [0, 1, 2, 5, 7, 16, 33, 70];
    for level in Level::available() {
        for index in 0..512 {
            let shape = [index / 64, index / 8 % 8, index % 8].map(|i| sizes[i]);
            for case in [0, 7, 1, 8, index, 5 * index + 2] {
                check::<f32>(level, shape, case);
            }
            check::<f64>(level, shape, index);
            check::<i64>(level, shape, index);
            check::<Complex64>(level, shape, index);
        }
    }
}

#[test]
fn large_products_match_a_scalar_loop() {
    for level in Level::available() {
        for (index, shape) in LARGE.into_iter().enumerate() {
            for case in [0, 1, 7, 8, 17, 23, 32, 40 + index] {
                check::<f32>(level, shape, case);
            }
            for case in [1, 7, 14] {
                check::<f64>(level, shape, case);
            }
            check::<i64>(level, shape, index);
            check::<Complex64>(level, shape, index);
        }
    }
}

#[test]
fn bits_do_not_depend_on_the_thread_count() {
    let inexact = |len, seed| integers::<f32>(len, seed).iter().map(|x| x / 7.0 + 0.01).collect::<Vec<_>>();
    for (level, [m, k, n]) in
        Level::available().into_iter().flat_map(|level| LARGE.map(|shape| (level, shape)))
    {
        let (a, b, bias) = (inexact(m * k, 0), inexact(k * n, 9), inexact(n, 4));
        for case in 0..4 {
            let left = Matrix::new(&a, [m, k], layouts([m, k])[case % 2]);
            let product = Product::new(level, left, Matrix::new(&b, [k, n], layouts([k, n])[case / 2]));
            let product = product.scaled(0.3).plus(Addend::Matrix(0.7, Matrix::new(&bias, [m, n], [0, 1])));
            let results = [1, 2, 3, 16].map(|threads| {
                let mut out = vec![f32::NAN; m * n];
                f32::multiply(&Job::new(&product, MatrixMut::row_major(&mut out, m, n)), threads).unwrap();
                out
            });
            assert!(results.iter().all(|out| *out == results[0]), "{m}x{k}x{n}, case {case}");
        }
    }
}

#[test]
fn a_batch_equals_its_products() {
    for (count, [m, k, n]) in [(1000, [2, 3, 4]), (3, [120, 110, 100]), (0, [2, 2, 2]), (4, [3, 0, 2])] {
        let (a, b) = (integers::<f32>(count * m * k, 0), integers::<f32>(k * n, 9));
        let product = |i: usize| {
            Product::new(
                Level::current(),
                Matrix::row_major(&a[i * m * k..], m, k),
                Matrix::row_major(&b, k, n),
            )
        };
        let [mut expected, mut out] = [(); 2].map(|()| vec![f32::NAN; count * m * n]);
        for (i, out) in expected.chunks_mut(m * n).enumerate() {
            product(i).run_serial(MatrixMut::row_major(out, m, n));
        }
        batched(&mut out, [m, n], &product, None).unwrap();
        assert!(out == expected);
    }
}

#[test]
fn each_element_is_finished_once_with_the_same_bits() {
    let inexact = |len, seed| integers::<f32>(len, seed).iter().map(|x| x / 7.0 + 0.01).collect::<Vec<_>>();
    let banded = [[1201, 33, 67], [499, 64, 250], [131, 70, 131], [20_011, 9, 5], [40_001, 40, 1]];
    for ([m, k, n], count) in LARGE.into_iter().chain(banded).flat_map(|shape| [(shape, 1), (shape, 3)]) {
        let (a, b) = (inexact(m * k + count, 0), inexact(k * n, 9));
        for case in 0..4 {
            let product = |index: usize| {
                let left = Matrix::new(&a[index..], [m, k], layouts([m, k])[case % 2]);
                Product::new(Level::current(), left, Matrix::new(&b, [k, n], layouts([k, n])[case / 2]))
            };
            let finish = |first: usize, bytes: &mut [u8]| {
                cast_slice_mut::<u8, f32>(bytes)
                    .iter_mut()
                    .zip(first..)
                    .for_each(|(x, i)| *x = *x * 2.0 + (i % 5) as f32);
            };
            let [mut expected, mut out] = [(); 2].map(|()| vec![f32::NAN; count * m * n]);
            batched(&mut expected, [m, n], &product, None).unwrap();
            finish(0, cast_slice_mut(&mut expected));
            batched(&mut out, [m, n], &product, Some(&finish)).unwrap();
            assert!(out == expected, "{count} of {m}x{k}x{n}, case {case}");
        }
    }
}

#[test]
fn narrow_columns_equal_widened_ones() {
    use crate::dtype::{DType, convert};
    let shapes =
        [[1, 0, 3], [1, 15, 3], [2, 64, 9], [3, 100, 1031], [4, 577, 70], [5, 90, 40], [13, 130, 200]];
    for (level, [m, k, n]) in
        Level::available().into_iter().flat_map(|level| shapes.map(|shape| (level, shape)))
    {
        let (a, b, bias) = (integers::<f32>(m * k, 0), integers::<f32>(k * n, 9), integers::<f32>(n, 4));
        let (left, addend) =
            (Matrix::row_major(&a, m, k), Addend::Matrix(1.0, Matrix::new(&bias, [m, n], [0, 1])));
        let [mut expected, mut out] = [(); 2].map(|()| vec![f32::NAN; m * n]);
        let product = Product::new(level, left, Matrix::new(&b, [k, n], [1, k])).plus(addend);
        product.run_serial(MatrixMut::row_major(&mut expected, m, n));
        for dtype in [DType::BFloat16, DType::Float16] {
            let mut narrow = vec![0_u16; k * n];
            convert(bytemuck::cast_slice(&b), DType::Float32, cast_slice_mut(&mut narrow), dtype);
            let right = (bytemuck::cast_slice(&narrow), dtype);
            times_narrow_columns(level, left, right, addend, MatrixMut::row_major(&mut out, m, n)).unwrap();
            assert!(out == expected, "{} {dtype} {m}x{k}x{n}", level.name());
        }
    }
}
