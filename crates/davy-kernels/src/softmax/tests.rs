use super::*;
use crate::testing::{assert_close, noise, widen};

/// Softmax and the gradient of its input, or those of its logarithm.
fn reference(x: &[f64], grad: &[f64], Axis { len, inner }: Axis, log: bool) -> (Vec<f64>, Vec<f64>) {
    let (mut y, mut x_grad) = (x.to_vec(), x.to_vec());
    for start in (0..x.len()).filter(|index| index / inner % len == 0) {
        let line = || (0..len).map(|k| start + k * inner);
        let sum: f64 = line().map(|i| x[i].exp()).sum();
        let share = |i: usize| x[i].exp() / sum;
        let pull: f64 = line().map(|i| if log { grad[i] } else { grad[i] * share(i) }).sum();
        for i in line() {
            y[i] = if log { share(i).ln() } else { share(i) };
            x_grad[i] = if log { grad[i] - share(i) * pull } else { (grad[i] - pull) * share(i) };
        }
    }
    (y, x_grad)
}

fn check_softmax<T: Real>(level: Level, [outer, len, inner]: [usize; 3], log: bool) {
    let (size, axis) = (outer * len * inner, Axis { len, inner });
    let (x, grad) = (noise::<T>(size, 1), noise::<T>(size, 2));
    let (mut y, mut x_grad) = (vec![T::NAN; size], vec![T::NAN; size]);
    forward(level, &x, axis, log, &mut y);
    backward(level, &grad, &y, axis, log, &mut x_grad);
    let expected = reference(&widen(&x), &widen(&grad), axis, log);
    assert_close(&y, &expected.0, 4.0);
    assert_close(&x_grad, &expected.1, 8.0);
}

#[test]
fn softmax_matches_the_formula() {
    let shapes =
        [[3, 1, 1], [2, 0, 1], [2, 3, 0], [5, 7, 1], [600, 65, 1], [2, 5000, 1], [2, 9, 3], [3, 20, 600]];
    for level in Level::available() {
        for (shape, log) in shapes.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
            check_softmax::<f32>(level, shape, log);
            check_softmax::<f64>(level, shape, log);
        }
    }
}

#[test]
fn masked_elements_vanish_and_undefined_rows_are_nan() {
    let mask = f32::NEG_INFINITY;
    for level in Level::available() {
        let mut y = [0.0; 8];
        let x = [1e30, mask, mask, mask, f32::NAN, 0.0, f32::INFINITY, 0.0];
        forward(level, &x, Axis { len: 2, inner: 1 }, false, &mut y);
        assert!(y[..2] == [1.0, 0.0] && y[2..].iter().all(|y| y.is_nan()), "{y:?}");
    }
}

#[test]
fn cross_entropy_is_a_picked_log_softmax() {
    let (count, classes) = (700, 53);
    let target = |row: usize| (row % 5 != 2).then_some(row % classes);
    let (x, grad) = (noise::<f32>(count * classes, 1), noise::<f32>(count, 2));
    let picked = |i: usize| if target(i / classes) == Some(i % classes) { -grad[i / classes] } else { 0.0 };
    let picked: Vec<f32> = (0..x.len()).map(picked).collect();
    let (log_shares, expected_grad) =
        reference(&widen(&x), &widen(&picked), Axis { len: classes, inner: 1 }, true);
    let loss = |row| target(row).map_or(0.0, |class| -log_shares[row * classes + class]);
    for level in Level::available() {
        let (mut losses, mut x_grad) = (vec![f32::NAN; count], vec![f32::NAN; x.len()]);
        cross_entropy(level, &x, classes, &target, &mut losses);
        cross_entropy_backward(level, &x, classes, &target, &|row| grad[row], &mut x_grad);
        assert_close(&losses, &(0..count).map(loss).collect::<Vec<_>>(), 4.0);
        assert_close(&x_grad, &expected_grad, 4.0);
    }
}
