use super::*;
use crate::conv::Axis;
use crate::testing::{Dice, axis};

/// Each window's positions in the plane, and its size with the padding.
fn reference(axes: [Windows; 3]) -> Vec<(Vec<usize>, usize)> {
    axes.into_iter().fold(vec![(vec![0], 1)], |outer, windows| {
        let [input, output, _] = windows.sizes();
        let along = |at: usize| -> (Vec<usize>, usize) {
            let Windows::Sliding(axis) = windows else {
                let inside: Vec<_> = (0..input)
                    .filter(|i| (i + 1) * output > at * input && i * output < (at + 1) * input)
                    .collect();
                return (inside.clone(), inside.len());
            };
            let taps = (0..axis.kernel).map(|tap| at * axis.stride + tap * axis.dilation);
            let inside = taps.clone().map(|tap| tap.wrapping_sub(axis.padding)).filter(|&i| i < input);
            (inside.collect(), taps.filter(|&tap| tap < input + 2 * axis.padding).count())
        };
        let inner: Vec<_> = (0..output).map(along).collect();
        let pairs = outer.iter().flat_map(|outer| inner.iter().map(move |inner| (outer, inner)));
        let positions =
            |a: &[usize], b: &[usize]| a.iter().flat_map(|a| b.iter().map(move |b| a * input + b)).collect();
        pairs.map(|(a, b)| (positions(&a.0, &b.0), a.1 * b.1)).collect()
    })
}

fn random_axes(rank: usize, dice: &mut Dice) -> [Windows; 3] {
    std::array::from_fn(|at| {
        let (input, kernel) = (1 + dice.below([5000, 80, 12][rank - 1]), 1 + dice.below(4));
        let mut sliding =
            axis(input, kernel, 1 + dice.below(3), dice.below(kernel / 2 + 1), dice.pick(&[1, 1, 3]));
        sliding.output += dice.below(2);
        match dice.below(4) {
            _ if at + rank < 3 => Windows::Sliding(Axis::UNIT),
            0 => Windows::Adaptive { input, output: 1 + dice.below(9) },
            _ => Windows::Sliding(sliding),
        }
    })
}

fn check<T: Pooled + std::fmt::Debug>(level: Level, axes: [Windows; 3], dice: &mut Dice) {
    let (windows, len, planes) = (reference(axes), Grid::new(axes).unwrap().input, dice.pick(&[1, 3, 17]));
    let bits = |values: &[T]| cast_slice::<_, u8>(values).to_vec();
    let mut input: Vec<T> = (0..planes * len).map(|_| T::from_i64(dice.below(9) as i64 - 4)).collect();
    let each = || (0..planes).flat_map(|plane| windows.iter().map(move |window| (plane * len, window)));
    let mut output = vec![T::from_i64(99); planes * windows.len()];
    let gradient: Vec<T> = output.iter().map(|_| T::from_i64(dice.below(9) as i64)).collect();
    let (mut result, mut expected) = (input.clone(), vec![T::default(); input.len()]);

    let divisor = dice.pick(&[Divisor::Elements, Divisor::ElementsAndPadding, Divisor::Fixed(-3)]);
    let over = |value: T, (inside, padded): &(Vec<usize>, usize)| match divisor {
        Divisor::Elements => value.over(inside.len().max(1) as i64),
        Divisor::ElementsAndPadding => value.over(*padded.max(&1) as i64),
        Divisor::Fixed(divisor) => value.over(divisor),
    };
    average(level, axes, 1, divisor, T::DTYPE, cast_slice(&input), cast_slice_mut(&mut output)).unwrap();
    for (index, (start, window)) in each().enumerate() {
        let sum = window.0.iter().fold(T::default(), |sum, at| sum.plus(input[start + at]));
        assert_eq!(output[index], over(sum, window), "{axes:?}");
        window
            .0
            .iter()
            .for_each(|at| expected[start + at] = expected[start + at].plus(over(gradient[index], window)));
    }
    if T::DTYPE.is_float() {
        average_backward(
            level,
            axes,
            1,
            divisor,
            T::DTYPE,
            cast_slice(&gradient),
            cast_slice_mut(&mut result),
        )
        .unwrap();
        assert_eq!(result, expected);
    }

    for _ in 0..input.len() / 8 {
        input[dice.below(planes * len)] = dice.pick(&[T::LOWEST, T::from_f32(f32::NAN)]);
    }
    let (mut indices, mut plain) = (vec![99; output.len()], output.clone());
    max(level, axes, 1, T::DTYPE, cast_slice(&input), cast_slice_mut(&mut output), &mut indices).unwrap();
    max(level, axes, 1, T::DTYPE, cast_slice(&input), cast_slice_mut(&mut plain), &mut []).unwrap();
    assert_eq!(bits(&plain), bits(&output));
    expected.fill(T::default());
    for (index, (start, (inside, _))) in each().enumerate() {
        let value = |at: usize| input[start + at];
        let best = inside
            .iter()
            .copied()
            .reduce(|a, b| if value(b) > value(a) || value(b).cast::<f64>().is_nan() { b } else { a });
        assert_eq!(indices[index], best.map_or(NOWHERE, |at| at as i64), "{axes:?}");
        assert_eq!(bits(&[output[index]]), bits(&[best.map_or(T::LOWEST, value)]));
        best.into_iter().for_each(|at| expected[start + at] = expected[start + at].plus(gradient[index]));
    }
    if T::DTYPE.is_float() {
        max_backward(planes, 1, T::DTYPE, cast_slice(&gradient), &indices, cast_slice_mut(&mut result))
            .unwrap();
        assert_eq!(result, expected);
    }
}

#[test]
fn random_windows_match_the_definition_exactly_on_any_threads() {
    let mut dice = Dice(1);
    for case in 0..90 {
        pool::set_threads(dice.pick(&[1, 2, 5]));
        let axes = random_axes(1 + case % 3, &mut dice);
        Level::available().into_iter().for_each(|level| check::<f32>(level, axes, &mut dice));
        check::<f64>(Level::current(), axes, &mut dice);
        check::<i64>(Level::current(), axes, &mut dice);
    }
}

#[test]
fn stray_indices_are_reported() {
    for index in [-2, 3, i64::MAX] {
        let result = max_backward(
            2,
            1,
            DType::Float32,
            cast_slice(&[1f32; 2]),
            &[0, index],
            cast_slice_mut(&mut [0f32; 6]),
        );
        assert_eq!(result, Err(index));
    }
}

#[test]
fn interleaved_planes_equal_separate_ones() {
    let mut dice = Dice(2);
    for (level, channels) in
        Level::available().into_iter().flat_map(|level| [3, 16, 21].map(|channels| (level, channels)))
    {
        let (axes, planes, dtype) = (random_axes(2, &mut dice), 2 * channels, DType::Float32);
        let Grid { input: len, output: windows, .. } = Grid::new(axes).unwrap();
        let input: Vec<f32> = dice.values(planes * len).into_iter().map(|x| x as f32).collect();
        let results = [1, channels].map(|interleaved| {
            let place = |at: usize, len: usize| {
                (at / len / interleaved * len + at % len) * interleaved + at / len % interleaved
            };
            let (mut placed, mut output, mut indices) =
                (input.clone(), vec![f32::NAN; planes * windows], vec![-9; planes * windows]);
            input.iter().enumerate().for_each(|(at, &value)| placed[place(at, len)] = value);
            max(
                level,
                axes,
                interleaved,
                dtype,
                cast_slice(&placed),
                cast_slice_mut(&mut output),
                &mut indices,
            )
            .unwrap();
            let gradient = Vec::from_iter(output.iter().map(|x| x.max(-1.0)));
            average_backward(
                level,
                axes,
                interleaved,
                Divisor::Elements,
                dtype,
                cast_slice(&gradient),
                cast_slice_mut(&mut placed),
            )
            .unwrap();
            let maxima =
                (0..output.len()).map(|at| (output[place(at, windows)], indices[place(at, windows)]));
            (Vec::from_iter(maxima), Vec::from_iter((0..input.len()).map(|at| placed[place(at, len)])))
        });
        assert!(results[0] == results[1], "{channels} channels in {axes:?}");
    }
}
