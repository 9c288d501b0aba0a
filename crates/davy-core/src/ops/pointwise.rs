//! The one primitive behind all elementwise functions, and the macro that declares them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use davy_kernels::elementwise::{Loop, MAX_OPERANDS, Source, map};
#[doc(hidden)]
pub use inventory::submit;
use smallvec::SmallVec;

use crate::prelude::*;
use crate::primitive::Formula;

/// How a function's types follow from those of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    Promoted,
    /// As `Promoted`, but bools are refused.
    Numeric,
    /// Bools and integers become the default float.
    Floating,
    /// Compares in the promoted type and gives bools.
    Predicate,
    /// As `Numeric`, but complex operands give a real result.
    Magnitude,
}

/// The derivative by one operand.
pub struct Partial {
    pub operand: usize,
    /// The operands that `formula` reads; the result is the one after the last.
    pub reads: &'static [usize],
    /// Takes the result's gradient, and what `reads` names.
    pub formula: fn(&Tensor, &[Tensor]) -> Result<Tensor>,
}

/// Values of one integer operand that a function refuses.
pub struct Refusal {
    pub operand: usize,
    pub refuses: fn(i64) -> bool,
    pub message: &'static str,
}

/// An elementwise function. [`pointwise!`] makes them.
pub struct Function {
    pub name: &'static str,
    /// Names it in files. No two functions have the same.
    pub key: &'static str,
    pub arity: usize,
    pub typing: Typing,
    /// Each with the type that it reads.
    pub loops: &'static [&'static [(DType, Loop)]],
    pub refusal: Option<Refusal>,
    /// An operand that has none here gets a gradient of zero. `None` if the function has no derivative.
    pub partials: Option<&'static [Partial]>,
}

/// An entry in the list of all functions.
pub struct Registered(pub &'static Function);

inventory::collect!(Registered);

/// Declares an elementwise function, and evaluates to a `&'static Function`.
///
/// ```text
/// pointwise!(mul(x, y) -> Promoted {
///     real | complex => x * y,
///     int => x.wrapping_mul(y),
/// } backward(grad, result) {
///     x: [y] => grad.mul(&y.conj()?),
///     y: [x] => grad.mul(&x.conj()?),
/// })
/// ```
///
/// A `real` body is compiled for `f32`, vectorised for each SIMD level, and for `f64`; `T` names the
/// type. An `int` body sees `i64` and serves bools too, and a `complex` one sees `Complex64`.
/// For the commonest functions, `common` is `real` with loops for `f32` in place and beside a number, `ints`
/// is `int` with loops for `i32` and `u8` too, and a `bool` body sees `bool`.
/// `long` is `real` for the longest formulas of one operand.
/// A `wide` body takes the place of `real` in a rare function: it sees `f64`, and is compiled once.
/// Each partial derivative lists the operands, or the result, that it reads as tensors, and just
/// those are saved. `refuses(y == 0, "message")` before `backward` makes some integers an error.
/// Of functions that share a name, all but one start with a key of their own: `#[key = "floor_div"]`.
#[macro_export]
macro_rules! pointwise {
    (
        $(#[key = $key:expr])? $name:ident $operands:tt -> $typing:ident { $($($lane:ident)|+ => $body:expr),+ $(,)? }
        $(refuses($checked:ident $relation:tt $bound:literal, $message:literal))?
        $(backward($grad:ident, $result:ident) { $($by:ident: [$($read:ident),*] => $formula:expr),* $(,)? })?
    ) => {{
        #[allow(unused_imports)]
        use $crate::ops::pointwise::{Function, Partial, Refusal, Typing};
        $crate::pointwise!(@slots $operands $($result)?);
        static FUNCTION: Function = Function {
            name: stringify!($name),
            key: [$($key,)? stringify!($name)][0],
            arity: $crate::pointwise!(@count $operands),
            typing: Typing::$typing,
            loops: &[$($($crate::pointwise!(@lane $lane $operands $body)),+),+],
            refusal: $crate::pointwise!(@option $(Refusal {
                operand: Slot::$checked as usize,
                refuses: |value| value $relation $bound,
                message: $message,
            })?),
            partials: $crate::pointwise!(@option $(&[$(Partial {
                operand: Slot::$by as usize,
                reads: &[$(Slot::$read as usize),*],
                formula: |$grad, saved| {
                    let [$($read),*] = saved else { unreachable!() };
                    $formula
                },
            }),*])?),
        };
        $crate::ops::pointwise::submit!($crate::ops::pointwise::Registered(&FUNCTION));
        &FUNCTION
    }};
    (@slots ($($operand:ident),+) $($result:ident)?) => {
        #[allow(non_camel_case_types, dead_code)]
        enum Slot { $($operand,)+ $($result)? }
    };
    (@count ($($operand:ident),+)) => { [$(stringify!($operand)),+].len() };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    (@lane real $operands:tt $body:expr) => {
        &[$crate::pointwise!(@loop f32, vectorised, $operands $body), $crate::pointwise!(@loop f64, widely, $operands $body)]
    };
    (@lane long $operands:tt $body:expr) => {
        &[$crate::pointwise!(@loop f32, in_blocks, $operands $body), $crate::pointwise!(@loop f64, widely, $operands $body)]
    };
    (@lane common $operands:tt $body:expr) => {
        &[$crate::pointwise!(@loop f32, vectorised, $operands $body, update), $crate::pointwise!(@loop f64, widely, $operands $body)]
    };
    (@lane wide ($($operand:ident),+) $body:expr) => {{
        use $crate::DType::{Float32, Float64};
        use $crate::kernels::elementwise::{Loop, each_widened};
        const ARITY: usize = [$(stringify!($operand)),+].len();
        fn body(values: &[f64]) -> f64 {
            let &[$($operand),+, ..] = values else { unreachable!() };
            $body
        }
        &[
            (Float32, Loop::plain(|to, from| each_widened(to, &from[..ARITY], Float32, body), Float32)),
            (Float64, Loop::plain(|to, from| each_widened(to, &from[..ARITY], Float64, body), Float64)),
        ]
    }};
    (@lane int $operands:tt $body:expr) => { &[$crate::pointwise!(@loop i64, plain, $operands $body)] };
    (@lane ints $operands:tt $body:expr) => {
        &[
            $crate::pointwise!(@loop i64, widely, $operands $body),
            $crate::pointwise!(@loop i32, widely, $operands $body),
            $crate::pointwise!(@loop u8, widely, $operands $body),
        ]
    };
    (@lane bool ($($operand:ident),+) $body:expr) => {
        &[$crate::pointwise!(@loop $crate::kernels::dtype::Bool, widely, ($($operand),+) {
            $(let $operand = $operand.get();)+
            $body
        })]
    };
    (@lane complex $operands:tt $body:expr) => {
        &[$crate::pointwise!(@loop $crate::kernels::dtype::Complex64, plain, $operands $body)]
    };
    (@loop $type:ty, $how:ident, ($($operand:ident),+) $body:expr $(, $update:ident)?) => {{
        #[allow(unused_imports)]
        use $crate::kernels::elementwise::{Loop, Outcome, each, result_of};
        type T = $type;
        #[inline(always)]
        #[allow(unused_variables, clippy::unnecessary_cast)]
        fn body([$($operand),+]: [T; [$(stringify!($operand)),+].len()]) -> impl Outcome {
            $body
        }
        let run = |output: &mut [u8], inputs: &[&[u8]]| $crate::pointwise!(@$how each(output, inputs, #[inline(always)] |values| body(values)));
        let plain = Loop::plain(run, result_of(&body));
        (<T as $crate::Element>::DTYPE, Loop { $(
            update: $crate::pointwise!(@$update body),
            with_number: $crate::pointwise!(@with_number body),
        )? ..plain })
    }};
    (@update $body:ident) => {
        Some(|output, inputs| $crate::pointwise!(@widely
            $crate::kernels::elementwise::each_in_place(output, inputs, #[inline(always)] |values| $body(values))
        ))
    };
    (@with_number $body:ident) => {
        if $crate::kernels::elementwise::arity_of(&$body) == 2 {
            Some(|output, first, second| $crate::pointwise!(@widely
                $crate::kernels::elementwise::each_with_number(output, first, second, #[inline(always)] |values| $body(values))
            ))
        } else {
            None
        }
    };
    (@widely $work:expr) => { $crate::kernels::simd::with_wide_vectors(#[inline(always)] || $work) };
    (@in_blocks each $arguments:tt) => { $crate::pointwise!(@vectorised $crate::kernels::elementwise::each_in_blocks $arguments) };
    (@plain $work:expr) => { $work };
    (@vectorised $work:expr) => { $crate::kernels::dispatch!($crate::kernels::simd::Level::current(), _ => $work) };
}

impl Function {
    pub fn all() -> impl Iterator<Item = &'static Function> {
        inventory::iter::<Registered>().map(|entry| entry.0)
    }

    /// The loop that serves operands which meet in `dtype`, with the type that it reads.
    #[inline]
    fn kernel(&self, dtype: DType) -> Result<&'static (DType, Loop)> {
        let takes_bools = !matches!(self.typing, Typing::Numeric | Typing::Magnitude);
        let reading = |wanted: DType| self.loops.iter().copied().flatten().find(|(lane, _)| *lane == wanted);
        let found = reading(dtype).or_else(|| reading(dtype.lane()));
        match found.filter(|_| takes_bools || dtype != DType::Bool) {
            Some(found) => Ok(found),
            None => bail!(NotImplemented, "this op is not defined for {dtype}"),
        }
    }

    /// Applies the function to new memory: `F.call([x.into(), 2.0.into()])`.
    #[inline]
    pub fn call<const N: usize>(&'static self, operands: [Operand; N]) -> Result<Tensor> {
        self.apply(Dest::New, operands)
    }

    #[inline]
    pub fn apply<const N: usize>(&'static self, dest: Dest, operands: [Operand; N]) -> Result<Tensor> {
        const { assert!(N <= MAX_OPERANDS) };
        self.apply_in(promotion::result_type(&operands), dest, &operands)
    }

    /// As [`apply`](Self::apply), for two operands of which either, but not both, may be a number.
    pub fn apply_to_pair(&'static self, dest: Dest, input: Operand, other: Operand) -> Result<Tensor> {
        ensure!(input.tensor().or(other.tensor()).is_some(), Type, "at least one operand must be a tensor");
        self.apply(dest, [input, other])
    }

    /// As [`apply`](Self::apply), for a function some of whose operands take no part in promotion.
    pub fn apply_in(&'static self, promoted: DType, dest: Dest, operands: &[Operand]) -> Result<Tensor> {
        let dtype = if self.typing == Typing::Floating { promotion::floating(promoted) } else { promoted };
        let kernel = self.kernel(dtype)?;
        // The loop computes in a wider type, where an operand could keep more than `dtype` holds.
        let narrows = dtype != dtype.lane() && (self.typing == Typing::Predicate || dtype.is_integer());
        let too_wide = |&(index, tensor): &(usize, &Tensor)| {
            tensor.dtype().size() > dtype.size() && (index > 0 || dest == Dest::New)
        };
        let mut tensors = operands.iter().enumerate().filter_map(|(index, x)| Some((index, x.tensor()?)));
        if narrows && let Some((index, tensor)) = tensors.find(too_wide) {
            let (narrowed, mut operands) = (tensor.to_dtype(dtype)?, operands.to_vec());
            operands[index] = Operand::Tensor(&narrowed);
            return self.apply_in(promoted, dest, &operands);
        }
        let mut op = Pointwise { function: self, kernel, dtype, numbers: SmallVec::new() };
        let mut tensors = SmallVec::<[&Tensor; MAX_OPERANDS]>::new();
        for operand in operands {
            op.numbers
                .push(operand.scalar().map(|number| if narrows { number.rounded(dtype) } else { number }));
            if let Some(tensor) = operand.tensor() {
                tensors.push(tensor);
            }
        }
        apply_to(dest, op, &tensors)
    }
}

impl Serialize for Function {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "Written")]
struct Pointwise {
    function: &'static Function,
    #[serde(skip)]
    kernel: &'static (DType, Loop),
    /// The type in which the operands meet.
    dtype: DType,
    /// For each operand, its value if it is a number and not the next input.
    numbers: SmallVec<[Option<Scalar>; 3]>,
}

/// A [`Pointwise`] as it is read.
#[derive(Deserialize)]
struct Written {
    function: String,
    dtype: DType,
    numbers: SmallVec<[Option<Scalar>; 3]>,
}

impl TryFrom<Written> for Pointwise {
    type Error = Error;

    fn try_from(Written { function: key, dtype, numbers }: Written) -> Result<Pointwise> {
        static BY_KEY: LazyLock<BTreeMap<&str, &Function>> =
            LazyLock::new(|| Function::all().map(|function| (function.key, function)).collect());
        let Some(&function) = BY_KEY.get(&*key) else {
            let known = Vec::from_iter(BY_KEY.keys().copied()).join("`, `");
            bail!(Value, "unknown function `{key}`, expected one of `{known}`")
        };
        let (arity, given) = (function.arity, numbers.len());
        ensure!(given == arity, Value, "{key} takes {arity} operands, not {given}");
        Ok(Pointwise { function, kernel: function.kernel(dtype)?, dtype, numbers })
    }
}

impl Pointwise {
    /// The index among the inputs of an operand that is a tensor.
    fn input_of(&self, operand: usize) -> Option<usize> {
        let is_tensor = self.numbers.get(operand)?.is_none();
        is_tensor.then(|| self.numbers[..operand].iter().filter(|number| number.is_none()).count())
    }

    fn partial(&self, input: usize) -> Option<&'static Partial> {
        self.function.partials?.iter().find(|partial| self.input_of(partial.operand) == Some(input))
    }

    #[inline]
    fn run<'a>(&self, output: &mut ViewMut, mut tensors: impl Iterator<Item = Source<'a>>) -> Result<()> {
        let &(lane, kernel) = self.kernel;
        let mut sources = SmallVec::<[Source; MAX_OPERANDS]>::new();
        for number in &self.numbers {
            sources.push(match number {
                Some(number) => Source::Constant(number.constant(lane)),
                None => tensors.next().expect("each other operand is an input"),
            });
        }
        if let Some(Refusal { operand, refuses, message }) = &self.function.refusal
            && lane == DType::Int64
            && output.numel() > 0
        {
            let refused = match (self.numbers[*operand], &sources[*operand]) {
                (Some(number), _) => refuses(number.to()),
                (_, Source::View(view)) => view.dense::<i64>()?.iter().any(|&value| refuses(value)),
                _ => output.view().dense::<i64>()?.iter().any(|&value| refuses(value)),
            };
            ensure!(!refused, Runtime, "{message}");
        }
        map(output, &sources, lane, kernel);
        Ok(())
    }
}

#[typetag::serde(name = "pointwise")]
impl Primitive for Pointwise {
    fn name(&self) -> &'static str {
        self.function.name.trim_start_matches("r#")
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.len() == self.numbers.iter().filter(|number| number.is_none()).count())?;
        let dtype = match self.function.typing {
            Typing::Predicate => DType::Bool,
            Typing::Magnitude => self.dtype.real(),
            _ => self.dtype,
        };
        let spec = match inputs {
            [first, rest @ ..] if rest.iter().all(|x| x.dim() == 0 || x.shape() == first.shape()) => {
                Spec::shaped_as(dtype, first)
            }
            _ => Spec::new(
                dtype,
                inputs.iter().try_fold(Shape::new(), |shape, x| broadcast_shapes(&shape, x.shape()))?,
            ),
        };
        spec.ordered_like(inputs).only()
    }

    fn is_fallible(&self) -> bool {
        let may_refuse = |refusal: &Refusal| {
            self.numbers[refusal.operand].is_none_or(|number| (refusal.refuses)(number.to()))
        };
        self.dtype.lane() == DType::Int64 && self.function.refusal.as_ref().is_some_and(may_refuse)
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn formula(&self) -> Option<Formula> {
        let &(lane, kernel) = self.kernel;
        let numbers = self.numbers.iter().map(|number| number.map(|number| number.constant(lane))).collect();
        (!self.is_fallible()).then_some(Formula { kernel, lane, numbers })
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        let depth = ranks.iter().copied().max()?;
        Some(Tiling { depth, first_dims: ranks.iter().map(|rank| depth - rank).collect() })
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        self.run(&mut outputs[0], inputs.iter().map(|&view| Source::View(view)))
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        self.run(
            &mut targets[0],
            [Source::Output].into_iter().chain(rest.iter().map(|&view| Source::View(view))),
        )
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        numbers.extend(self.numbers.iter().flatten().map(|number| number.rounded(self.dtype.lane())));
        let blanks = self.numbers.iter().map(|number| number.map(|_| 0.into())).collect();
        Some(Box::new(Pointwise { numbers: blanks, ..*self }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (mut tensors, mut numbers) = (call.inputs.iter(), call.numbers.iter());
        let next = |number: &Option<Scalar>| if number.is_some() { numbers.next() } else { tensors.next() };
        let operands =
            Vec::from_iter(self.numbers.iter().filter_map(next).map(|x| x.to(hlo::wide(self.dtype))));
        if let Some(&Refusal { operand, refuses, message }) = self.function.refusal.as_ref()
            && self.is_fallible()
        {
            let value = operands[operand].broadcast(call.shape());
            // A refusal goes by the sign alone.
            let signs = [-1, 0, 1].into_iter().filter(|&sign| refuses(sign));
            let kept = signs.map(|sign| value.map("sign").ne(sign)).reduce(|a, b| a & b);
            kept.into_iter()
                .for_each(|kept| call.builder.require(kept, &[], move |_| error!(Runtime, "{message}")));
        }
        let form = |forms: &hlo::Functions| forms.0(self.function.key, &operands, self.dtype);
        inventory::iter::<hlo::Functions>().find_map(form).map_or_else(hlo::inexpressible, Array::only)
    }

    fn saves(&self, needs: Needs) -> Saves {
        let needed = (0..self.numbers.len()).filter(|&input| needs.input(input));
        let read = needed.filter_map(|input| self.partial(input)).flat_map(|partial| partial.reads);
        read.fold(Saves::NOTHING, |saves, &slot| match self.input_of(slot) {
            Some(input) => saves | Saves::input(input),
            None => saves | Saves::output(0).when(slot == self.numbers.len()),
        })
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        if self.function.typing == Typing::Predicate {
            return call.each(|input| call.zeros(input));
        }
        ensure!(self.function.partials.is_some(), NotImplemented, "{} has no derivative", self.name());
        let read = |slot: usize| match (self.numbers.get(slot), self.input_of(slot)) {
            (_, Some(input)) => Ok(call.input(input).clone()),
            (Some(&Some(number)), _) => {
                let lane = self.dtype.lane();
                Tensor::full_with(&[], number.rounded(lane), Options::new(lane, Device::Cpu))
            }
            _ => Ok(call.output(0).clone()),
        };
        call.each(|input| {
            let Some(partial) = self.partial(input) else { return call.zeros(input) };
            let mut saved = SmallVec::<[Tensor; 4]>::new();
            partial.reads.iter().try_for_each(|&slot| read(slot).map(|tensor| saved.push(tensor)))?;
            (partial.formula)(call.grad(), &saved)
        })
    }
}
