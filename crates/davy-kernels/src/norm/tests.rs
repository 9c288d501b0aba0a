use super::batch::{BatchNorm, Shape, statistics};
use super::layer::LayerNorm;
use super::*;
use crate::testing::{assert_close, noise, widen};

const EPS: f64 = 1e-3;

/// The output and the three gradients. Element `i` is normalised within `group(i)`, and has the
/// weight and bias at `slot(i)`.
fn reference<T: Real>(
    data: [&[T]; 4],
    group: impl Fn(usize) -> usize,
    slot: impl Fn(usize) -> usize,
    centred: bool,
    training: bool,
) -> [Vec<f64>; 4] {
    let [x, grad, weight, bias] = data.map(widen);
    let each = |f: &dyn Fn(usize) -> f64| (0..x.len()).map(f).collect::<Vec<_>>();
    let add = |len: usize, key: &dyn Fn(usize) -> usize, term: &dyn Fn(usize) -> f64| {
        let mut sums = vec![0.0; len];
        (0..x.len()).for_each(|i| sums[key(i)] += term(i));
        sums
    };
    let counts = add(x.len(), &group, &|_| 1.0);
    let mean = |term: &dyn Fn(usize) -> f64| {
        let sums = add(x.len(), &group, term);
        each(&|i| sums[group(i)] / counts[group(i)])
    };
    let centre = mean(&|i| f64::from(centred) * x[i]);
    let variance = mean(&|i| (x[i] - centre[i]).powi(2));
    let unit = each(&|i| (x[i] - centre[i]) / (variance[i] + EPS).sqrt());
    let pull = each(&|i| grad[i] * weight[slot(i)]);
    let (shift, slope) = (mean(&|i| f64::from(centred) * pull[i]), mean(&|i| pull[i] * unit[i]));
    [
        each(&|i| unit[i] * weight[slot(i)] + bias[slot(i)]),
        each(&|i| {
            (pull[i] - f64::from(training) * (shift[i] + unit[i] * slope[i])) / (variance[i] + EPS).sqrt()
        }),
        add(weight.len(), &slot, &|i| grad[i] * unit[i]),
        add(weight.len(), &slot, &|i| grad[i]),
    ]
}

fn data<T: Real>(size: usize, slots: usize) -> ([Vec<T>; 4], [Vec<T>; 4]) {
    let inputs = [noise(size, 1), noise(size, 2), noise(slots, 3), noise(slots, 4)];
    (inputs, [size, size, slots, slots].map(|len| vec![T::NAN; len]))
}

fn check_layer<T: Real>(level: Level, count: usize, width: usize, centred: bool) {
    let ([x, grad, weight, bias], mut got) = data::<T>(count * width, width);
    let [y, x_grad, weight_grad, bias_grad] = &mut got;
    let norm = LayerNorm { width, eps: T::from_f64(EPS), centred, weight: Some(&weight) };
    norm.forward(level, &x, Some(&bias), y).unwrap();
    norm.backward(level, &grad, &x, x_grad, [weight_grad, bias_grad]).unwrap();
    let expected = reference([&x, &grad, &weight, &bias], |i| i / width, |i| i % width, centred, true);
    got.iter().zip(expected).for_each(|(got, expected)| assert_close(got, &expected, 16.0));
}

fn check_batch<T: Real>(level: Level, [batch, channels, plane]: [usize; 3], training: bool) {
    let ([x, grad, weight, bias], mut got) = data::<T>(batch * channels * plane, channels);
    let [y, x_grad, weight_grad, bias_grad] = &mut got;
    let (shape, mean, variance) =
        (Shape { batch, channels, plane }, &mut weight.clone(), &mut weight.clone());
    statistics(level, &x, shape, mean, variance).unwrap();
    let norm = BatchNorm { shape, mean, variance, eps: T::from_f64(EPS), weight: Some(&weight) };
    norm.forward(level, &x, Some(&bias), y).unwrap();
    norm.backward(level, &grad, &x, training, Some(x_grad), [weight_grad, bias_grad]).unwrap();
    let channel = |i| i / plane % channels;
    let expected = reference([&x, &grad, &weight, &bias], channel, channel, true, training);
    got.iter().zip(expected).for_each(|(got, expected)| assert_close(got, &expected, 32.0));
}

#[test]
fn layer_norm_matches_the_formula() {
    for level in Level::available() {
        for (count, width) in [(0, 4), (3, 0), (3, 1), (600, 5), (300, 131), (9, 4100)] {
            check_layer::<f32>(level, count, width, true);
            check_layer::<f32>(level, count, width, false);
            check_layer::<f64>(level, count, width, true);
        }
    }
}

#[test]
fn batch_norm_matches_the_formula() {
    for level in Level::available() {
        for shape in [[5, 3, 1], [70, 530, 1], [40, 150, 7], [3, 5, 2500], [1, 2, 33]] {
            check_batch::<f32>(level, shape, true);
            check_batch::<f32>(level, shape, false);
            check_batch::<f64>(level, shape, true);
        }
    }
}

#[test]
fn variance_survives_a_large_mean_and_a_leading_outlier() {
    let mut x: Vec<f32> = noise::<f32>(100_000, 1).iter().map(|x| x + 8192.0).collect();
    x[0] = 7000.0;
    let exact_mean = widen(&x).iter().sum::<f64>() / 1e5;
    let exact_variance = widen(&x).iter().map(|x| (x - exact_mean).powi(2)).sum::<f64>() / 1e5;
    let (mut mean, mut variance) = ([0.0], [0.0]);
    statistics(
        Level::current(),
        &x,
        Shape { batch: 100, channels: 1, plane: 1000 },
        &mut mean,
        &mut variance,
    )
    .unwrap();
    assert_close(&mean, &[exact_mean], 1.0);
    assert_close(&variance, &[exact_variance], 16.0);
}
