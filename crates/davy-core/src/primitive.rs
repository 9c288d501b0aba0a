//! What an op that is not written in other ops must provide.

use std::any::Any;

use davy_kernels::copy::copy;
use davy_kernels::elementwise::{Constant, Loop};
use davy_kernels::view::{Finish, View, ViewMut};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::autograd::{Backward, Grads};
use crate::geometry::memory_order;
use crate::hlo::{Arrays, Lowering, inexpressible};
use crate::placement::Placement;
use crate::{DType, Device, Dim, Geometry, Result, Scalar, Tensor};

/// A shape rule, a CPU kernel and a derivative. The value holds the op's arguments other than tensors.
///
/// Each implementation has a tag, `#[typetag::serde(name = "...")]`. The tag and the names of the fields
/// are part of the format of exported programs. Fields that hold floats need `#[serde(with = "floats")]`.
#[typetag::serde]
pub trait Primitive: Any + Send + Sync {
    /// In snake case.
    fn name(&self) -> &'static str;

    /// Checks all that does not depend on values, and describes the outputs. That includes the number of
    /// inputs and its own fields, which may come from a file: what it accepts must be safe to run.
    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs>;

    /// Whether it has no kernel, and so is never a node of a graph. Its shape rule may then trust its op.
    fn is_view(&self) -> bool {
        false
    }

    /// The device of the outputs, for an op that does not take it from its inputs.
    fn device(&self) -> Option<Device> {
        None
    }

    /// Fills the outputs, which hold stale values unless their [`Spec`] is `zeroed`. Inputs may have
    /// any strides, or no elements. Some output has elements, unless the op is fallible. It may not call ops.
    ///
    /// The default serves an op that updates its first inputs: it copies them and updates the copies.
    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (updated, rest) = inputs.split_at(outputs.len());
        outputs.iter_mut().zip(updated).for_each(|(output, input)| copy(output, *input));
        self.cpu_in_place(outputs, rest)
    }

    /// Turns `targets`, the first inputs, into the outputs. Every check comes before the first write.
    fn cpu_in_place(&self, _targets: &mut [ViewMut], _rest: &[View]) -> Result<()> {
        bail!(NotImplemented, "{} has no form that works in place", self.name())
    }

    /// Whether the kernel may write a target whose elements share addresses.
    fn writes_expanded(&self) -> bool {
        false
    }

    /// Whether the kernel can refuse its inputs' values. In a graph, such an op is never dropped or merged.
    fn is_fallible(&self) -> bool {
        false
    }

    /// Whether the kernel draws random numbers. In a graph, such ops keep their order.
    fn is_random(&self) -> bool {
        false
    }

    /// The stream from which it draws, if it does.
    fn generator(&self) -> Option<&crate::Generator> {
        None
    }

    /// Whether it draws from a generator other than the global one, which its written form leaves out.
    fn has_own_generator(&self) -> bool {
        self.generator().is_some_and(|generator| !generator.is_global())
    }

    /// How the kernel can run on one part of its one output at a time, so that a graph can fuse it
    /// with its neighbours. `ranks` are those of the inputs.
    fn tiling(&self, _ranks: &[usize]) -> Option<Tiling> {
        None
    }

    /// Whether each element of its one output follows from those of the broadcast inputs at the same
    /// position alone. Such an op must also work in place.
    fn is_elementwise(&self) -> bool {
        false
    }

    /// For an elementwise op whose kernel is one loop that cannot fail: that loop, for a graph to join
    /// with its neighbours.
    fn formula(&self) -> Option<Formula> {
        None
    }

    /// Whether it sums products into one contiguous output, so that a graph should apply the elementwise
    /// ops after it through [`cpu_then`](Self::cpu_then).
    fn is_product(&self) -> bool {
        false
    }

    /// As [`cpu`](Self::cpu) for one contiguous output, which goes to `finish` as it becomes complete.
    fn cpu_then(&self, inputs: &[View], outputs: &mut [ViewMut], finish: &Finish) -> Result<()> {
        self.cpu(inputs, outputs).map(|()| finish(0, outputs[0].data()))
    }

    /// For a product of an input and a weight, to which a third input, if given, is added as a bias: the
    /// dimension of the weight that becomes the output's channels, its dimension 1.
    fn weight_channels(&self, _ranks: &[usize]) -> Option<usize> {
        None
    }

    /// Whether it treats each channel of its first input as [`channel_maps`](Self::channel_maps) says.
    fn maps_channels(&self) -> bool {
        false
    }

    /// `parameters` are the inputs after the first.
    fn channel_maps(&self, _parameters: &[View]) -> Result<Vec<ChannelMap>> {
        bail!(NotImplemented, "{} is no fixed map of channels", self.name())
    }

    /// For an op with numbers that change from step to step: appends them, and gives the op with blanks in
    /// their place. A device takes them as arguments, so that one compilation serves all their values.
    fn without_numbers(&self, _numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        None
    }

    /// The outputs in StableHLO. It must read changing numbers from `call`, never from `self`.
    fn stablehlo<'a>(&self, _call: &Lowering<'a>) -> Result<Arrays<'a>> {
        inexpressible()
    }

    /// Whether gradients flow through this output. Integer and bool outputs are never asked.
    fn is_differentiable(&self, _output: usize) -> bool {
        true
    }

    /// The tensors that [`backward`](Self::backward) reads when these inputs need gradients.
    fn saves(&self, _needs: Needs) -> Saves {
        Saves::NOTHING
    }

    /// The inputs' gradients, as a formula over ops. Each may keep the output's broadcast shape and
    /// promoted type; the engine sums and converts.
    fn backward(&self, _call: &Backward) -> Result<Grads> {
        bail!(NotImplemented, "{} has no derivative", self.name())
    }
}

impl dyn Primitive {
    /// Runs the kernel, unless it has nothing to fill and nothing to check. An empty tensor's other sizes
    /// may be vast, so a loop over them would not end, and their bytes would overflow.
    #[inline]
    pub fn fill(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        if outputs.iter().all(|output| output.numel() == 0) && !self.is_fallible() {
            return Ok(());
        }
        self.cpu(inputs, outputs)
    }
}

/// What PyTorch calls the op when it has this many inputs.
pub(crate) fn pytorch_name(op: &dyn Primitive, inputs: usize) -> &'static str {
    match op.name() {
        "linear" | "matmul" if inputs == 3 => "addmm",
        "linear" | "matmul" => "mm",
        name => name,
    }
}

pub struct Formula {
    pub kernel: Loop,
    /// The type that the loop reads.
    pub lane: DType,
    /// For each operand of the loop, its value if it is a number and not the next input.
    pub numbers: SmallVec<[Option<Constant>; 3]>,
}

/// Turns `x` into `(x - centre) * scale + shift`.
pub struct ChannelMap {
    pub centre: f64,
    pub scale: f64,
    pub shift: f64,
}

/// Says that cutting the output along its first `depth` dimensions, and the inputs to match, gives the
/// kernel a smaller problem of the same kind, with the same bits.
pub struct Tiling {
    pub depth: usize,
    /// For each input, the dimension of the output with which its first one lines up; `depth` or more
    /// if it is needed whole. A dimension of size 1 is broadcast, and is not cut.
    pub first_dims: SmallVec<[usize; 6]>,
}

impl Tiling {
    /// For inputs that all start at the output's first dimension.
    pub fn leading(depth: usize, ranks: &[usize]) -> Option<Tiling> {
        let depth = ranks.iter().fold(depth, |depth, &rank| depth.min(rank));
        (depth > 0).then(|| Tiling { depth, first_dims: SmallVec::from_elem(0, ranks.len()) })
    }
}

/// Declares an enum of the names under which one primitive appears.
#[macro_export]
macro_rules! names {
    ($visibility:vis enum $name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        $visibility enum $name { $(#[serde(rename = $text)] $variant),+ }

        impl $name {
            fn text(self) -> &'static str {
                match self { $($name::$variant => $text),+ }
            }
        }
    };
}

pub type Specs = SmallVec<[Spec; 1]>;

/// Describes one output.
pub struct Spec {
    dtype: DType,
    /// The error waits here, so that shape rules need no `?` at each step.
    placement: Result<Placement>,
    memory: Memory,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Stale,
    Zeroed,
    /// That of the first input.
    Shared,
}

/// A [`Spec`] whose sizes are valid.
#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    pub dtype: DType,
    pub placement: Placement,
    pub memory: Memory,
}

impl Spec {
    /// A contiguous output.
    #[inline]
    pub fn new(dtype: DType, shape: impl AsRef<[Dim]>) -> Spec {
        Spec { dtype, placement: Placement::contiguous(shape.as_ref()), memory: Memory::Stale }
    }

    /// A contiguous output with the shape and type of `tensor`.
    #[inline]
    pub fn like(tensor: &Tensor) -> Spec {
        Spec::shaped_as(tensor.dtype(), tensor)
    }

    /// A contiguous output with the shape of `tensor`.
    #[inline]
    pub fn shaped_as(dtype: DType, tensor: &Tensor) -> Spec {
        Spec { dtype, placement: tensor.placement().packed(), memory: Memory::Stale }
    }

    /// A view of the first input. No kernel runs.
    #[inline]
    pub fn view(dtype: DType, geometry: &Geometry) -> Spec {
        Spec { dtype, placement: Placement::new(geometry), memory: Memory::Shared }
    }

    #[inline]
    pub fn zeroed(self) -> Spec {
        Spec { memory: Memory::Zeroed, ..self }
    }

    /// Nests the dimensions in memory as in `order`, outermost first.
    pub fn ordered(self, order: &[usize]) -> Spec {
        let placement =
            self.placement.and_then(|old| Placement::new(&Geometry::ordered(order, old.shape.clone())));
        Spec { placement, ..self }
    }

    /// Makes dimension 1, which must exist, the innermost.
    pub fn channels_last(self) -> Spec {
        let rank = self.placement.as_ref().map_or(0, |placement| placement.shape.len());
        self.ordered(&[0].into_iter().chain(2..rank).chain([1]).collect::<SmallVec<[_; 5]>>())
    }

    /// Follows the memory order of `tensors`, which broadcast to this shape.
    #[inline]
    pub fn ordered_like(self, tensors: &[&Tensor]) -> Spec {
        match &self.placement {
            Ok(placement) if !tensors.iter().all(|tensor| tensor.is_contiguous()) => {
                if tensors[0].shape() == &placement.shape[..] && tensors[0].channels_last_format().is_some() {
                    return self.channels_last();
                }
                let layouts: SmallVec<[_; 3]> =
                    tensors.iter().filter_map(|tensor| tensor.placement().typical_layout()).collect();
                let order = memory_order(placement.shape.len(), layouts.iter().map(|layout| &**layout));
                self.ordered(&order)
            }
            _ => self,
        }
    }

    /// The result of a shape rule with one output.
    #[inline]
    pub fn only(self) -> Result<Specs> {
        Ok(Specs::from_buf([self]))
    }

    #[inline]
    pub fn checked(self) -> Result<Output> {
        Ok(Output { dtype: self.dtype, placement: self.placement?, memory: self.memory })
    }
}

impl From<Output> for Spec {
    #[inline]
    fn from(Output { dtype, placement, memory }: Output) -> Spec {
        Spec { dtype, placement: Ok(placement), memory }
    }
}

impl Output {
    /// The size of its storage; 0 if that is symbolic.
    #[inline]
    pub fn bytes(&self) -> Result<usize> {
        let elements = self.placement.static_layout().map_or(0, |layout| layout.extent());
        let bytes = elements.checked_mul(self.dtype.size()).filter(|&bytes| isize::try_from(bytes).is_ok());
        let (dtype, shape) = (self.dtype, &self.placement.shape);
        bytes.ok_or_else(|| {
            error!(Runtime, "the bytes of a {dtype} tensor of shape {shape:?} overflow 64 bits")
        })
    }
}

/// Which inputs need gradients.
#[derive(Clone, Copy)]
pub struct Needs<'a>(pub(crate) &'a [bool]);

impl Needs<'_> {
    /// False for an input that is not there.
    pub fn input(self, index: usize) -> bool {
        self.0.get(index).is_some_and(|&needs| needs)
    }
}

/// A set of inputs and outputs to keep for the backward pass: `Saves::input(0) | Saves::output(1)`.
#[derive(Clone, Copy)]
pub struct Saves {
    /// The top bit stands for all later ones too.
    inputs: u32,
    outputs: u32,
}

impl Saves {
    pub const NOTHING: Saves = Saves { inputs: 0, outputs: 0 };
    pub const INPUTS: Saves = Saves { inputs: u32::MAX, outputs: 0 };
    pub const OUTPUTS: Saves = Saves { inputs: 0, outputs: u32::MAX };

    const fn bit(index: usize) -> u32 {
        1 << if index < 31 { index } else { 31 }
    }

    pub const fn input(index: usize) -> Saves {
        Saves { inputs: Saves::bit(index), outputs: 0 }
    }

    pub const fn inputs_from(first: usize) -> Saves {
        Saves { inputs: !(Saves::bit(first) - 1), outputs: 0 }
    }

    pub const fn output(index: usize) -> Saves {
        Saves { inputs: 0, outputs: Saves::bit(index) }
    }

    pub const fn when(self, condition: bool) -> Saves {
        if condition { self } else { Saves::NOTHING }
    }

    pub(crate) fn has_input(self, index: usize) -> bool {
        self.inputs & Saves::bit(index) != 0
    }

    pub(crate) fn has_output(self, index: usize) -> bool {
        self.outputs & Saves::bit(index) != 0
    }
}

impl std::ops::BitOr for Saves {
    type Output = Saves;

    fn bitor(self, other: Saves) -> Saves {
        Saves { inputs: self.inputs | other.inputs, outputs: self.outputs | other.outputs }
    }
}
