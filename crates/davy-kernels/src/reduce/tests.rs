use bytemuck::{Zeroable, cast_slice};

use super::driver::Reducer;
use super::*;

/// Shapes on both sides of every threshold of the driver.
fn shapes() -> impl Iterator<Item = Extents> {
    let rows = [1, 7, 8, 31, 45, 4096, 4097, 20_000, 70_001].map(|len| (3, len, 1));
    let columns = [2, 3, 7, 8, 13, 32, 45, 512, 513, 1030].map(|inner| [(2, 5, inner), (2, 200, inner)]);
    let many = [(9000, 10, 1), (7000, 2, 3), (1, 50_000, 3), (1, 1, 40_000), (200, 65, 9)];
    let all = rows.into_iter().chain(columns.into_iter().flatten()).chain(many);
    all.map(|(outer, len, inner)| Extents { outer, len, inner })
}

/// Whole numbers below 251, so that sums are exact and ties are common.
fn numbers(extents: Extents) -> Vec<f32> {
    let hash = |i: usize| (i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17) % 251;
    (0..extents.lines() * extents.len).map(|i| hash(i) as f32).collect()
}

/// Compares each level, reading `data` as it is and from `f64`, with a plain function of each line.
fn check<R: Reducer>(data: &[f32], extents: Extents, agrees: impl Fn(R::Partial, &[f32]) -> bool) {
    let Extents { len, inner, .. } = extents;
    let wide: Vec<f64> = data.iter().map(|&x| x.into()).collect();
    for level in Level::available() {
        for (input, dtype) in [(cast_slice(data), DType::Float32), (cast_slice(&wide), DType::Float64)] {
            let mut output = vec![R::Partial::zeroed(); extents.lines()];
            reduce::<R>(level, input, dtype, extents, &mut output).unwrap();
            for (at, result) in output.into_iter().enumerate() {
                let line: Vec<f32> =
                    (0..len).map(|i| data[(at / inner * len + i) * inner + at % inner]).collect();
                assert!(agrees(result, &line), "{level:?} {dtype} {extents:?} line {at}");
            }
        }
    }
}

#[test]
fn sums_products_and_moments_match_plain_loops() {
    for extents in shapes() {
        let data = numbers(extents);
        check::<Sum<f32>>(&data, extents, |sum, line| sum == line.iter().sum::<f32>());
        check::<Sum<i64>>(&data, extents, |sum, line| sum == line.iter().map(|&x| x as i64).sum::<i64>());
        check::<Magnitudes<f64, true>>(&data, extents, |sum, line| {
            sum == line.iter().map(|&x| f64::from(x * x)).sum::<f64>()
        });
        check::<Spread<f32>>(&data, extents, |found, line| {
            let mean = line.iter().map(|&x| f64::from(x)).sum::<f64>() / line.len() as f64;
            let squares: f64 = line.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum();
            (found.mean - mean).abs() < 1e-10 && (found.squares - squares).abs() <= squares * 1e-10
        });
        let signs: Vec<f32> = data.iter().map(|&x| if x < 100.0 { -1.0 } else { 1.0 }).collect();
        check::<Product<f32>>(&signs, extents, |product, line| product == line.iter().product::<f32>());
    }
}

#[test]
fn extremes_prefer_nan_and_then_the_first_index() {
    for extents in shapes() {
        let mut data = numbers(extents);
        data.iter_mut().skip(4).step_by(extents.len * 3 + 1).for_each(|x| *x = f32::NAN);
        let first = |line: &[f32], pick: fn(f32, f32) -> f32| {
            let best = line.iter().copied().reduce(pick).unwrap();
            line.iter().position(|x| x.is_nan()).or(line.iter().position(|&x| x == best)).unwrap()
        };
        check::<Extreme<f32, true>>(&data, extents, |max, line| {
            let expected = line[first(line, f32::max)];
            max == expected || max.is_nan() && expected.is_nan()
        });
        check::<Position<f32, true>>(&data, extents, |max, line| max.index as usize == first(line, f32::max));
        check::<Position<f64, false>>(&data, extents, |min, line| {
            min.index as usize == first(line, f32::min)
        });
        check::<All>(&data, extents, |all, line| all.get() == line.iter().all(|&x| x != 0.0));
        data.iter_mut().for_each(|x| *x = f32::from(*x == 0.0));
        check::<Any>(&data, extents, |any, line| any.get() == line.contains(&1.0));
    }
}

#[test]
fn long_sums_stay_accurate() {
    let data = vec![0.1f32; 1 << 24];
    for inner in [1, 2] {
        let extents = Extents { outer: 1, len: data.len() / inner, inner };
        let mut sums = vec![0f32; inner];
        sum(cast_slice(&data), DType::Float32, extents, cast_slice_mut(&mut sums)).unwrap();
        assert!((sums[0] / (0.1 * extents.len as f32) - 1.0).abs() < 2e-6);
    }
}

#[test]
fn empty_lines_give_the_identity() {
    let mut products = [7i64; 6];
    prod(&[], DType::Int8, Extents { outer: 2, len: 0, inner: 3 }, cast_slice_mut(&mut products)).unwrap();
    assert_eq!(products, [1; 6]);
}
