use super::*;
use crate::testing::{assert_close, noise};

const FEATURES: usize = 5;
const HIDDEN: usize = 37;

/// The output of a GRU in both directions, then the gradient of its input.
fn computed(level: Level, offsets: &[i64], input: &[f64]) -> [Vec<f64>; 2] {
    let (rows, states) = (input.len() / FEATURES, 2 * (offsets.len() - 1) * HIDDEN);
    let Ok(schedule) = Schedule::ragged(offsets, rows) else { panic!("{offsets:?} were refused") };
    let [for_input, recurrent] = [FEATURES, HIDDEN]
        .map(|width| Vec::from_iter(noise::<f64>(3 * HIDDEN * width, 1).iter().map(|x| x / 8.0)));
    let directions = [(); 2].map(|()| Weights {
        input: &for_input[..],
        recurrent: &recurrent[..],
        biases: None,
        projection: None,
    });
    let (cell, schedule, directions) = (Cell::Gru, &schedule, &directions[..]);
    let layer = Layer {
        level,
        cell,
        schedule,
        features: FEATURES,
        hidden: HIDDEN,
        outputs: HIDDEN,
        input,
        directions,
    };
    let [mut output, mut tape, mut state, mut by_input] =
        [2 * rows * HIDDEN, 2 * rows * layer.tape_width(), states, input.len()]
            .map(|len| vec![f64::NAN; len]);
    let zeros = vec![0.0; states];
    layer.forward([&zeros, &[]], &mut output, [&mut state, &mut []], &mut tape).unwrap();
    let gradients =
        Gradients { input: &mut by_input, initial: [&mut state, &mut []], directions: Vec::new() };
    layer.backward(&tape, Arriving { output: &output, last: [&zeros, &[]] }, gradients).unwrap();
    [output, by_input]
}

#[test]
fn a_batch_equals_its_sequences() {
    let offsets = [0, 9, 9, 30, 31, 50, 66, 80, 99, 120];
    let input = noise::<f64>(120 * FEATURES, 2);
    for level in Level::available() {
        let [output, by_input] = computed(level, &offsets, &input);
        for bounds in offsets.windows(2) {
            let rows = |width: usize| bounds[0] as usize * width..bounds[1] as usize * width;
            let alone = computed(level, &[0, bounds[1] - bounds[0]], &input[rows(FEATURES)]);
            assert_close(&output[rows(2 * HIDDEN)], &alone[0], 10.0);
            assert_close(&by_input[rows(FEATURES)], &alone[1], 10.0);
        }
    }
}
