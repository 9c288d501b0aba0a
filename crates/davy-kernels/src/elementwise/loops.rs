//! The inner loops that the planner runs, and the plain code from which they are made.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::MAX_OPERANDS;
use crate::dtype::{Bool, DType, Element};

pub type Run = fn(output: &mut [u8], inputs: &[&[u8]]);
type RunWithNumber = fn(output: &mut [u8], first: &[u8], second: f32);

/// An inner loop over contiguous elements.
#[derive(Clone, Copy)]
pub struct Loop {
    pub run: Run,
    /// The same, but its first operand is the output, and the first of `inputs` is not read.
    pub update: Option<Run>,
    /// The same for two `f32` operands, of which the second is one number.
    pub with_number: Option<RunWithNumber>,
    /// The type that it writes.
    pub result: DType,
}

impl Loop {
    pub fn identity(dtype: DType) -> Loop {
        Loop::plain(|output, inputs| output.copy_from_slice(inputs[0]), dtype)
    }

    pub const fn plain(run: Run, result: DType) -> Loop {
        Loop { run, update: None, with_number: None, result }
    }
}

/// What the body of a loop may evaluate to.
pub trait Outcome {
    type Stored: Element;
    fn stored(self) -> Self::Stored;
}

impl<T: Element> Outcome for T {
    type Stored = T;

    #[inline(always)]
    fn stored(self) -> T {
        self
    }
}

impl Outcome for bool {
    type Stored = Bool;

    #[inline(always)]
    fn stored(self) -> Bool {
        Bool::new(self)
    }
}

/// The type that a loop with this body writes.
pub const fn result_of<T, U: Outcome, const N: usize>(_: &impl Fn([T; N]) -> U) -> DType {
    U::Stored::DTYPE
}

pub const fn arity_of<T, U, const N: usize>(_: &impl Fn([T; N]) -> U) -> usize {
    N
}

/// The plain loop from which [`Loop`]s are made, shaped so that the compiler vectorises it.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn each<T: Pod, U: Outcome, const N: usize>(
    output: &mut [u8],
    inputs: &[&[u8]],
    body: impl Fn([T; N]) -> U,
) {
    let output: &mut [U::Stored] = cast_slice_mut(output);
    let len = output.len();
    let mut typed: [&[T]; N] = [&[]; N];
    for k in 0..N {
        typed[k] = &cast_slice(inputs[k])[..len];
    }
    #[inline(always)]
    fn at<T: Pod, const N: usize>(inputs: &[&[T]; N], i: usize) -> [T; N] {
        let mut values = [T::zeroed(); N];
        for k in 0..N {
            // SAFETY: `i` is below `len`, to which every input was cut. A check here would leave a scalar
            // tail on each tile.
            values[k] = unsafe { *inputs[k].get_unchecked(i) };
        }
        values
    }
    if const { N == 1 && size_of::<T>() == 4 } {
        // The long formulas are among these. Two at a time hide each other's latency.
        let (front, back) = output.split_at_mut(len / 2);
        for (i, (first, second)) in front.iter_mut().zip(back).enumerate() {
            (*first, *second) = (body(at(&typed, i)).stored(), body(at(&typed, len / 2 + i)).stored());
        }
        if len % 2 == 1 {
            output[len - 1] = body(at(&typed, len - 1)).stored();
        }
        return;
    }
    for i in 0..len {
        output[i] = body(at(&typed, i)).stored();
    }
}

/// As [`each`], for a formula of one operand that is too long for the processor to overlap its turns. In
/// blocks, the compiler interleaves them.
#[inline(always)]
pub fn each_in_blocks<U: Outcome>(output: &mut [u8], inputs: &[&[u8]], body: impl Fn([f32; 1]) -> U) {
    const BLOCK: usize = 32;
    let output: &mut [U::Stored] = cast_slice_mut(output);
    let (given, given_rest) = cast_slice::<_, f32>(inputs[0])[..output.len()].as_chunks::<BLOCK>();
    let (blocks, rest) = output.as_chunks_mut::<BLOCK>();
    for (block, given) in blocks.iter_mut().zip(given) {
        let mut results = [bytemuck::Zeroable::zeroed(); BLOCK];
        for i in 0..BLOCK {
            results[i] = body([given[i]]).stored();
        }
        *block = results;
        // Otherwise it would vectorise across blocks.
        std::hint::black_box(());
    }
    for (slot, &value) in rest.iter_mut().zip(given_rest) {
        *slot = body([value]).stored();
    }
}

/// As [`each`], for [`Loop::update`].
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn each_in_place<U: Outcome, const N: usize>(
    output: &mut [u8],
    inputs: &[&[u8]],
    body: impl Fn([f32; N]) -> U,
) {
    let output: &mut [f32] = cast_slice_mut(output);
    let mut typed: [&[f32]; N] = [&[]; N];
    for k in 1..N {
        typed[k] = &cast_slice(inputs[k])[..output.len()];
    }
    for i in 0..output.len() {
        let mut values = [output[i]; N];
        for k in 1..N {
            // SAFETY: as in `each`.
            values[k] = unsafe { *typed[k].get_unchecked(i) };
        }
        output[i] = body(values).stored().cast();
    }
}

/// As [`each`], for [`Loop::with_number`].
#[inline(always)]
pub fn each_with_number<U: Outcome, const N: usize>(
    output: &mut [u8],
    first: &[u8],
    second: f32,
    body: impl Fn([f32; N]) -> U,
) {
    for (slot, &first) in cast_slice_mut::<_, U::Stored>(output).iter_mut().zip(cast_slice(first)) {
        let mut values = [second; N];
        values[0] = first;
        *slot = body(values).stored();
    }
}

/// As [`each`], for a function of `f64`s, which serves `dtype`, `f32` or `f64`, through its pointer.
pub fn each_widened(output: &mut [u8], inputs: &[&[u8]], dtype: DType, body: fn(&[f64]) -> f64) {
    crate::with_real!(dtype, T => {
        let mut typed: [&[T]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        typed.iter_mut().zip(inputs).for_each(|(typed, input)| *typed = cast_slice(input));
        let mut values = [0.0; MAX_OPERANDS];
        for (i, slot) in cast_slice_mut::<_, T>(output).iter_mut().enumerate() {
            values.iter_mut().zip(&typed[..inputs.len()]).for_each(|(value, input)| *value = input[i].cast());
            *slot = body(&values).cast();
        }
    });
}
