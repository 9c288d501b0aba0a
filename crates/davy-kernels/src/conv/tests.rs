use super::*;
use crate::dtype::Element;
use crate::pool;
use crate::testing::{Dice, axis};

const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];
const DIRECT: Option<Method> = Some(Method::Direct);
const WINOGRAD: Option<Method> = Some(Method::Winograd);

fn reference(geometry: &Geometry, pass: Pass, [first, second]: &[Vec<f64>; 2], bias: &[f64]) -> Vec<f64> {
    let Geometry { batch, groups, inputs, outputs, axes, .. } = *geometry;
    let (mut meetings, mut sizes) = (vec![[0; 3]], [1; 3]);
    for axis in axes {
        let mut longer = Vec::new();
        for [i, k, o] in meetings {
            for (at, tap) in (0..axis.output).flat_map(|at| (0..axis.kernel).map(move |tap| (at, tap))) {
                let read = (at * axis.stride + tap * axis.dilation).wrapping_sub(axis.padding);
                if read < axis.input {
                    longer.push([i * axis.input + read, k * axis.kernel + tap, o * axis.output + at]);
                }
            }
        }
        (meetings, sizes) = (longer, [sizes[0] * axis.input, sizes[1] * axis.kernel, sizes[2] * axis.output]);
    }
    let plane = if pass == Pass::Forward { sizes[2] } else { sizes[0] };
    let start = |at: usize| if bias.is_empty() { 0.0 } else { bias[at / plane % bias.len()] };
    let mut result: Vec<f64> = (0..geometry.lens(pass)[2]).map(start).collect();
    for (output, input) in
        (0..batch * groups * outputs).flat_map(|at| (0..inputs).map(move |input| (at, input)))
    {
        let planes =
            [output / outputs * inputs + input, output % (groups * outputs) * inputs + input, output];
        for meeting in &meetings {
            let [i, k, o] = [0, 1, 2].map(|side| planes[side] * sizes[side] + meeting[side]);
            match pass {
                Pass::Forward => result[o] += first[i] * second[k],
                Pass::InputGradient => result[i] += first[o] * second[k],
                Pass::WeightGradient => result[k] += first[i] * second[o],
            }
        }
    }
    result
}

/// The position in memory of each element of the two operands and the result, in row-major order.
fn places(geometry: &Geometry, pass: Pass) -> [Vec<usize>; 3] {
    let Geometry { batch, groups, inputs, outputs, axes, orders } = *geometry;
    let places = |outer: usize, channels: usize, size: fn(&Axis) -> usize, order: Order| {
        let plane: usize = axes.iter().map(size).product();
        let turned =
            |at: usize| (at / plane / channels * plane + at % plane) * channels + at / plane % channels;
        (0..outer * channels * plane)
            .map(|at| if order == Order::ChannelsLast { turned(at) } else { at })
            .collect()
    };
    let input = places(batch, groups * inputs, |axis| axis.input, orders.input);
    let weight = places(groups * outputs, inputs, |axis| axis.kernel, orders.weight);
    let output = places(batch, groups * outputs, |axis| axis.output, orders.output);
    match pass {
        Pass::Forward => [input, weight, output],
        Pass::InputGradient => [output, weight, input],
        Pass::WeightGradient => [input, output, weight],
    }
}

fn any_orders(dice: &mut Dice) -> Orders {
    let [first, last] = [Order::ChannelsFirst, Order::ChannelsLast];
    let [input, weight, output] = match dice.below(3) {
        0 => [first; 3],
        1 => [last, dice.pick(&[first, last]), last],
        _ => [(); 3].map(|()| dice.pick(&[first, last])),
    };
    Orders { input, weight, output }
}

/// Without a `method`, by the one that the kernel chooses.
fn computed<T: Float + Element>(
    level: Level,
    geometry: &Geometry,
    pass: Pass,
    method: Option<Method>,
    operands: &[Vec<f64>; 2],
    bias: &[f64],
) -> Vec<f64> {
    let narrow = |values: &[f64]| values.iter().map(|&value| T::from_f64(value)).collect::<Vec<_>>();
    let (places, bias) = (places(geometry, pass), narrow(bias));
    let [first, second] = [0, 1].map(|side| {
        let mut placed = operands[side].clone();
        places[side].iter().zip(&operands[side]).for_each(|(&place, &value)| placed[place] = value);
        narrow(&placed)
    });
    let mut result = vec![T::from_f64(f64::NAN); geometry.lens(pass)[2]];
    let bias = (!bias.is_empty()).then_some(&bias[..]);
    match method {
        Some(method) => {
            run(level, geometry, pass, method, [&first, &second], bias, &mut result, None).unwrap()
        }
        None => {
            let operands = [cast_slice(&first), cast_slice(&second)];
            convolve(
                level,
                geometry,
                pass,
                T::DTYPE,
                operands,
                bias.map(cast_slice),
                cast_slice_mut(&mut result),
                None,
            )
            .unwrap()
        }
    }
    places[2].iter().map(|&place| result[place].cast()).collect()
}

fn operands(geometry: &Geometry, pass: Pass, dice: &mut Dice) -> ([Vec<f64>; 2], Vec<f64>) {
    let [first, second, _] = geometry.lens(pass);
    let channels = [geometry.outputs, geometry.inputs, 0][pass as usize] * geometry.groups * dice.below(2);
    ([dice.values(first), dice.values(second)], dice.values(channels))
}

fn check(geometry: &Geometry, methods: &[Option<Method>], dice: &mut Dice) {
    for pass in PASSES {
        let (operands, bias) = operands(geometry, pass, dice);
        let expected = reference(geometry, pass, &operands, &bias);
        let scale = expected.iter().fold(1.0, |most, value| value.abs().max(most));
        for (level, &method) in
            Level::available().into_iter().flat_map(|level| methods.iter().map(move |m| (level, m)))
        {
            let compare = |got: Vec<f64>, tolerance: f64| {
                let close = got
                    .iter()
                    .zip(&expected)
                    .all(|(got, expected)| (got - expected).abs() <= tolerance * scale);
                assert!(close, "{pass:?} by {method:?} on {} for {geometry:?}", level.name());
            };
            compare(computed::<f32>(level, geometry, pass, method, &operands, &bias), 5e-6);
            if method != WINOGRAD {
                compare(computed::<f64>(level, geometry, pass, method, &operands, &bias), 1e-13);
            }
        }
    }
}

#[test]
fn random_shapes_match_the_definition() {
    let mut dice = Dice(1);
    for case in 0..400 {
        let rank = 1 + case % 3;
        let mut axes = [Axis::UNIT; 3];
        for slot in &mut axes[3 - rank..] {
            let (input, kernel) = (1 + dice.below([700, 30, 8][rank - 1]), 1 + dice.below(6 - rank));
            let (stride, dilation) = (dice.pick(&[1, 1, 2, 2, 3, 11]), dice.pick(&[1, 1, 1, 2, 7]));
            *slot = axis(input, kernel, stride, dice.pick(&[0, 0, 1, 2, 5]), dilation);
        }
        let groups = dice.pick(&[1, 1, 2, 9]);
        let channels: &[usize] = if groups > 2 || rank == 3 { &[1, 2, 3] } else { &[1, 3, 8, 17, 40] };
        let (inputs, outputs) = (dice.pick(channels), dice.pick(channels));
        let geometry = Geometry {
            batch: 1 + dice.below(3),
            groups,
            inputs,
            outputs,
            axes,
            orders: any_orders(&mut dice),
        };
        check(&geometry, &[DIRECT, Some(Method::AcrossGroups), None], &mut dice);
    }
}

#[test]
fn transformed_tiles_match_the_definition() {
    let mut dice = Dice(2);
    for _ in 0..60 {
        let [height, width] = [dice.pick(&[1, 3, 3]), 3]
            .map(|taps| axis(1 + dice.below(22), taps, 1, dice.below(4), dice.pick(&[1, 1, 1, 2, 3])));
        let (inputs, outputs) = (dice.pick(&[5, 16, 33]), dice.pick(&[5, 16, 70]));
        let axes = [axis(dice.pick(&[1, 1, 2]), 1, 1, 0, 1), height, width];
        let geometry = Geometry {
            batch: 1 + dice.below(3),
            groups: dice.pick(&[1, 1, 2]),
            inputs,
            outputs,
            axes,
            orders: any_orders(&mut dice),
        };
        check(&geometry, &[WINOGRAD], &mut dice);
    }
}

fn layer(batch: usize, inputs: usize, outputs: usize, axis: Axis) -> Geometry {
    Geometry { batch, groups: 1, inputs, outputs, axes: [Axis::UNIT, axis, axis], orders: Orders::default() }
}

#[test]
fn layers_with_many_blocks_match_the_definition() {
    for geometry in [layer(1, 300, 150, axis(5, 3, 1, 1, 1)), layer(5, 140, 90, axis(13, 3, 1, 0, 1))] {
        check(&geometry, &[DIRECT, WINOGRAD], &mut Dice(3));
    }
}

#[test]
fn pointwise_layers_match_the_definition() {
    let mut dice = Dice(8);
    for (batch, groups) in [(1, 1), (1, 2), (3, 1), (3, 2)].repeat(8) {
        let shape = layer(batch, 7, 19, axis(dice.pick(&[1, 12]), 1, 1, 0, 1));
        check(&Geometry { groups, orders: any_orders(&mut dice), ..shape }, &[None], &mut dice);
    }
}

#[test]
fn depthwise_layers_match_the_definition() {
    let mut dice = Dice(9);
    for _ in 0..80 {
        let [height, width] = [(); 2].map(|()| {
            let (kernel, stride) = (dice.pick(&[1, 3, 3, 5]), dice.pick(&[1, 1, 2]));
            axis(1 + dice.below(16), kernel, stride, dice.below(4), dice.pick(&[1, 1, 2]))
        });
        let (batch, groups) = (1 + dice.below(3), dice.pick(&[4, 16, 21, 72]));
        let (axes, orders) = ([Axis::UNIT, height, width], any_orders(&mut dice));
        check(&Geometry { batch, groups, inputs: 1, outputs: 1, axes, orders }, &[None], &mut dice);
    }
}

#[test]
fn vast_padding_strides_and_dilation_take_no_memory() {
    let vast = 1 << 40;
    for axis in [axis(4, 2, vast, vast, 1), axis(4, 3, 1, vast, vast), axis(4, 2, vast, 0, 1)] {
        check(&layer(2, 2, 3, axis), &[DIRECT], &mut Dice(4));
    }
}

#[test]
fn empty_operands_leave_the_bias() {
    for [batch, inputs, outputs] in [[0, 2, 3], [2, 0, 3], [2, 3, 0]] {
        let (shape, mut dice) = (layer(batch, inputs, outputs, axis(4, 3, 1, 1, 1)), Dice(5));
        for _ in 0..8 {
            check(&Geometry { orders: any_orders(&mut dice), ..shape }, &[None], &mut dice);
        }
    }
}

#[test]
fn an_infinity_stays_within_its_windows() {
    let (geometry, mut dice) = (layer(1, 16, 16, axis(10, 3, 1, 0, 1)), Dice(6));
    for (pass, at) in PASSES.into_iter().flat_map(|pass| (0..64).map(move |at| (pass, at))) {
        let (mut operands, bias) = operands(&geometry, pass, &mut dice);
        operands[0][at] = f64::INFINITY;
        let got = computed::<f32>(Level::current(), &geometry, pass, WINOGRAD, &operands, &bias);
        let expected = reference(&geometry, pass, &operands, &bias);
        assert!(
            got.iter().zip(expected).all(|(&got, expected)| got == expected || (got - expected).abs() < 1e-4)
        );
    }
}

#[test]
fn bits_do_not_depend_on_the_thread_count() {
    let geometry = layer(6, 20, 40, axis(20, 3, 1, 1, 1));
    for (pass, method) in PASSES.into_iter().flat_map(|pass| [(pass, DIRECT), (pass, WINOGRAD)]) {
        let (operands, bias) = operands(&geometry, pass, &mut Dice(7));
        let results = [1, 5, 2].map(|threads| {
            pool::set_threads(threads);
            computed::<f32>(Level::current(), &geometry, pass, method, &operands, &bias)
        });
        assert!(results[0] == results[1] && results[0] == results[2]);
    }
}

#[test]
fn each_element_is_finished_once() {
    let orders =
        Orders { input: Order::ChannelsLast, weight: Order::ChannelsLast, output: Order::ChannelsLast };
    let geometry = Geometry { orders, ..layer(4, 3, 5, axis(40, 3, 1, 1, 1)) };
    let (operands, _) = operands(&geometry, Pass::Forward, &mut Dice(10));
    let finish = |first: usize, bytes: &mut [u8]| {
        cast_slice_mut::<u8, f64>(bytes).iter_mut().zip(first..).for_each(|(x, at)| *x += at as f64);
    };
    let [mut expected, got] = [None, Some(&finish as &Finish)].map(|finish| {
        let mut result = vec![f64::NAN; geometry.lens(Pass::Forward)[2]];
        let operands = operands.each_ref().map(|operand| &operand[..]);
        run(Level::current(), &geometry, Pass::Forward, Method::Direct, operands, None, &mut result, finish)
            .unwrap();
        result
    });
    finish(0, cast_slice_mut(&mut expected));
    assert!(got == expected);
}

#[test]
fn tables_too_large_for_memory_are_an_error() {
    let axes = [Axis::UNIT, Axis::UNIT, axis(1, 1 << 55, 1, 0, 1)];
    let geometry = Geometry { axes, ..layer(1, 1, 1, Axis::UNIT) };
    assert!(Plan::new::<f32>(Level::current(), &geometry, Pass::Forward, Method::Direct).is_err());
}
