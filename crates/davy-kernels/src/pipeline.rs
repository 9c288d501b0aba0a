//! Several elementwise loops as one. They take turns on strips short enough to stay in the L1 cache, and
//! fetch the strips to come between their turns, so that arithmetic and memory traffic overlap.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable, cast_slice};
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::elementwise::{AnyLoop, Constant, Loop, MAX_OPERANDS, Source, map_with};
use crate::simd::{LINE, prefetch};
use crate::view::{View, ViewMut};

pub const MAX_STEPS: usize = 16;
const STRIP_BYTES: usize = 4096;
const LOOK_AHEAD: usize = STRIP_BYTES;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Strip([u8; STRIP_BYTES]);

thread_local! {
    static STRIPS: RefCell<Box<[Strip]>> = RefCell::new(vec![Strip::zeroed(); MAX_STEPS].into());
}

#[derive(Clone, Copy)]
pub enum Argument {
    Source(usize),
    Constant(Constant),
    /// The result of an earlier step.
    Step(usize),
}

#[derive(Clone, Copy)]
enum Slot {
    Source(usize),
    Constant(usize),
    Strip(usize),
}

struct Step {
    kernel: Loop,
    reads: SmallVec<[Slot; MAX_OPERANDS]>,
    strip: usize,
}

pub struct Pipeline {
    lane: DType,
    steps: Vec<Step>,
    constants: Vec<Strip>,
}

impl Pipeline {
    /// Each of at most [`MAX_STEPS`] loops reads the type `lane`, and all but the last write it.
    pub fn new(lane: DType, loops: &[(Loop, Vec<Argument>)]) -> Pipeline {
        let (mut steps, mut constants) = (Vec::<Step>::new(), Vec::new());
        // The last step that reads what each strip holds.
        let mut busy_until = [None; MAX_STEPS];
        for (index, (kernel, arguments)) in loops.iter().enumerate() {
            let slot = |argument: &Argument| match *argument {
                Argument::Source(source) => Slot::Source(source),
                Argument::Step(step) => Slot::Strip(steps[step].strip),
                Argument::Constant(value) => {
                    let mut strip = Strip::zeroed();
                    value.fill(&mut strip.0, lane);
                    constants.push(strip);
                    Slot::Constant(constants.len() - 1)
                }
            };
            let reads = arguments.iter().map(slot).collect();
            let is_result = |argument: &Argument| matches!(argument, Argument::Step(step) if *step == index);
            let strip = busy_until.iter().position(|&reader| reader < Some(index));
            let strip = strip.expect("there is a strip for each step");
            busy_until[strip] = loops.iter().rposition(|(_, arguments)| arguments.iter().any(is_result));
            steps.push(Step { kernel: *kernel, reads, strip });
        }
        Pipeline { lane, steps, constants }
    }

    /// `sources` broadcast to `output`, and are at most [`MAX_OPERANDS`].
    pub fn run(&self, sources: &[View], output: &mut ViewMut) {
        let sources: SmallVec<[_; MAX_OPERANDS]> = sources.iter().map(|&view| Source::View(view)).collect();
        let result = self.steps.last().map_or(self.lane, |step| step.kernel.result);
        let run = |output: &mut [u8], inputs: &[&[u8]]| {
            let per_strip = STRIP_BYTES / self.lane.size();
            STRIPS.with_borrow_mut(|strips| {
                for (index, output) in output.chunks_mut(per_strip * result.size()).enumerate() {
                    let (start, len) = (index * STRIP_BYTES, output.len() / result.size() * self.lane.size());
                    self.run_strip(&inputs[..sources.len()], start, len, strips, output);
                }
            });
        };
        map_with(output, &sources, self.lane, AnyLoop { run: &run, update: None, result });
    }

    fn run_strip(&self, inputs: &[&[u8]], start: usize, len: usize, strips: &mut [Strip], output: &mut [u8]) {
        let (count, lines) = (self.steps.len(), STRIP_BYTES / LINE);
        let share = lines.div_ceil(count);
        for (index, step) in self.steps.iter().enumerate() {
            for input in inputs {
                let ahead = input.as_ptr().wrapping_add(start + LOOK_AHEAD);
                for line in index * share..lines.min((index + 1) * share) {
                    prefetch(ahead.wrapping_add(line * LINE));
                }
            }
            let (before, rest) = strips.split_at_mut(step.strip);
            let (Strip(own), after) = rest.split_first_mut().expect("there is a strip for each step");
            let mut arguments: [&[u8]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
            for (argument, &slot) in arguments.iter_mut().zip(&step.reads) {
                *argument = match slot {
                    Slot::Source(source) => &inputs[source][start..start + len],
                    Slot::Constant(constant) => &self.constants[constant].0[..len],
                    Slot::Strip(strip) if strip < step.strip => &before[strip].0[..len],
                    Slot::Strip(strip) => &after[strip - step.strip - 1].0[..len],
                };
            }
            let target = if index + 1 == count { &mut *output } else { &mut own[..len] };
            match (step.kernel.with_number, &step.reads[..]) {
                (Some(run), [_, Slot::Constant(_)]) => run(target, arguments[0], cast_slice(arguments[1])[0]),
                _ => (step.kernel.run)(target, &arguments),
            }
        }
    }
}
