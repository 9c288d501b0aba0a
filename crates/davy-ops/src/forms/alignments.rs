//! Connectionist temporal classification in StableHLO: one loop over the frames, and one back for the slopes.

use davy_core::prelude::*;

use super::functions::log_of_sum;

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

fn require_up_to<'a>(name: &'static str, values: Array<'a>, most: Array<'a>) {
    values.builder.require(values.ge(0) & values.le(most), &[most, values], move |found| {
        error!(Runtime, "{name} must be from 0 to {}, but one is {}", found[0], found[1])
    });
}

/// Checks the targets, and gives a row of them for each sample. `counts` is a column.
fn labels<'a>(targets: Array<'a>, counts: Array<'a>, frames: &Dim, classes: &Dim) -> Array<'a> {
    let (builder, room) = (targets.builder, targets.size(targets.rank() - 1));
    require_up_to("target_lengths", counts, builder.size(&room));
    let used = if targets.rank() == 2 { targets.when(targets.positions(1).lt(counts), 0) } else { targets };
    require_up_to("the targets", used, builder.size(classes) - 1);
    if targets.rank() == 2 {
        return used;
    }
    let totals = [counts.fold_all(Fold::Sum), builder.size(&room)];
    builder.require(totals[0].eq(totals[1]), &totals, |found| {
        error!(Runtime, "target_lengths sum to {}, but there are {} targets", found[0], found[1])
    });
    // More labels than frames have no alignment.
    targets.take(0, &[counts.running(Fold::Sum, 0) - counts + builder.range(&room.min(frames))])
}

/// Each state's value moved `by` states on.
fn moved(row: Array, by: i64) -> Array {
    row.pad(1, [by.max(0), (-by).max(0), 0].map(Dim::from), IMPOSSIBLE).narrow(1, (-by).max(0), row.size(1))
}

pub fn ctc<'a>(call: &Lowering<'a>, blank: i64) -> Arrays<'a> {
    let (builder, scores) = (call.builder, call.wide(0));
    let [lengths, counts] = [2, 3].map(|at| call.wide(at).flat().unsqueeze(1));
    let labels = labels(call.inputs[1].to(DType::Int64), counts, &scores.size(0), &scores.size(2));
    let frames = builder.size(&scores.size(0));
    require_up_to("input_lengths", lengths, frames);

    // States alternate between blanks and labels. A path may skip the blank between two labels that differ.
    let (count, samples) = (labels.size(1) * 2 + 1, builder.range(&labels.size(0)).unsqueeze(1));
    let states = builder.positions(&[labels.size(0), count], 1);
    let class_of = |states: Array<'a>| labels.take(0, &[samples, states / 2]).when((states & 1).eq(1), blank);
    let (classes, last) = (class_of(states), counts * 2);
    let bars = scores.alike(0).when(states.ge(3) & classes.ne(class_of(states - 2)), IMPOSSIBLE);
    let only_at = |state: Array<'a>| scores.alike(0).when(states.eq(state), IMPOSSIBLE);
    let emitted =
        |frame: Array<'a>| scores.take(0, &[frame, samples, classes]).when(states.le(last), IMPOSSIBLE);
    let each_frame =
        builder.full(scores.dtype(), &[&scores.shape()[..1], &states.shape()].concat(), IMPOSSIBLE);

    let forward = builder.for_each(frames, &[only_at(last.alike(0)), each_frame], &|frame, state| {
        let arrived = log_of_sum(log_of_sum(state[0], moved(state[0], 1)), moved(state[0], 2) + bars);
        let row = (arrived + emitted(frame)).when(frame.lt(lengths), state[0]);
        vec![row, state[1].update(0, frame, arrived.unsqueeze(0))]
    });
    let ending = |state: Array<'a>| forward[0].when(states.eq(state), IMPOSSIBLE).fold(Fold::Max, [1]);
    let losses = -log_of_sum(ending(last), ending(last - 1));

    let backward = builder.for_each(frames, &[only_at(last), each_frame], &|turn, state| {
        let frame = frames - 1 - turn;
        let leaving = log_of_sum(log_of_sum(state[0], moved(state[0], -1)), moved(state[0] + bars, -2));
        let row = (leaving + emitted(frame)).when(frame.lt(lengths), state[0]);
        vec![row, state[1].update(0, frame, row.unsqueeze(0))]
    });
    let shares = (forward[1] + backward[1] + losses).exp().when(states.le(last), 0);
    let slopes = scores.exp().put(0, &[shares.positions(0), samples, classes], -shares, Some(Fold::Sum));
    let slopes = slopes.unless(losses.eq(f64::INFINITY), f64::NAN).when(scores.positions(0).lt(lengths), 0);
    vec![losses, slopes.move_dim(0, 1)]
}
