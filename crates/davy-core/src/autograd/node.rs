//! One recorded op.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;

use super::anomaly::Birth;
use super::held::Walk;
use super::hooks::Hooks;
use super::packing::Packed;
use super::{Function, Identity, locked};
use crate::capture;
use crate::dropping::{Doomed, drop_in_turn};
use crate::graph::Backend;
use crate::placement::Placement;
use crate::primitive::{Primitive, pytorch_name};
use crate::{DType, Device, Dim, Options, Result, Tensor, modes};

/// One gradient for each input or output. `None` is zero, or not needed.
pub type Grads = SmallVec<[Option<Tensor>; 4]>;

/// One output of a node.
#[derive(Clone)]
pub struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

impl Edge {
    /// Zeros that take no memory, and whose gradient is the one that reaches this edge.
    pub fn stand_in(&self) -> Result<Tensor> {
        let Some(form) = self.node.outputs.get(self.output) else {
            bail!(Index, "{} has no output {}", self.node.name(), self.output)
        };
        ensure!(
            form.dtype.is_float_or_complex(),
            Runtime,
            "an output of type {} has no gradient",
            form.dtype
        );
        let zero = Tensor::zeros_with(&[], Options::new(form.dtype, form.device))?;
        let tensor = zero.expand(&form.placement.shape)?.detach();
        tensor.set_producer(self.clone());
        Ok(tensor)
    }
}

/// What a gradient must look like.
#[derive(Clone)]
pub(super) struct Form {
    pub placement: Placement,
    pub dtype: DType,
    pub device: Device,
}

impl Form {
    #[inline]
    pub fn of(tensor: &Tensor) -> Form {
        Form { placement: tensor.placement().clone(), dtype: tensor.dtype(), device: tensor.device() }
    }

    pub fn zeros(&self) -> Result<Tensor> {
        Tensor::zeros_with(&self.placement.shape, Options::new(self.dtype, self.device))
    }
}

pub(super) struct Input {
    pub edge: Option<Edge>,
    pub form: Form,
}

impl Input {
    #[inline]
    pub fn of(tensor: &Tensor) -> Input {
        Input { edge: tensor.edge(), form: Form::of(tensor) }
    }
}

pub(super) enum Rule {
    Primitive(Arc<dyn Primitive>),
    Function(Box<dyn Function>),
    /// The end of a path: the gradient is added to that of a leaf.
    Accumulate {
        leaf: Arc<Identity>,
        strides: Vec<Dim>,
    },
}

/// Where a saved tensor's own history is.
#[derive(Clone)]
pub(super) enum Origin {
    Input(usize),
    Output(usize),
    Elsewhere(Option<Edge>),
    /// The saved handle is the leaf itself.
    Leaf,
}

#[derive(Clone)]
enum Kept {
    /// Without its history, which could lead back to the node that holds it.
    Tensor(Tensor),
    Packed(Arc<Packed>),
}

#[derive(Clone)]
pub(super) struct Saved {
    kept: Kept,
    version: u64,
    origin: Origin,
}

impl Saved {
    #[inline]
    pub fn new(tensor: &Tensor, origin: Origin) -> Result<Saved> {
        if tensor.is_inference() {
            let error =
                error!(Runtime, "a tensor made in inference mode cannot be kept for the backward pass");
            return Err(error.hint("clone() gives an ordinary tensor"));
        }
        let (kept, origin) = match (Packed::new(tensor)?, origin) {
            (Some(packed), Origin::Leaf) => (Kept::Packed(packed), Origin::Elsewhere(tensor.edge())),
            (Some(packed), origin) => (Kept::Packed(packed), origin),
            (None, Origin::Leaf) => (Kept::Tensor(tensor.clone()), Origin::Leaf),
            (None, origin) => (Kept::Tensor(tensor.detach()), origin),
        };
        Ok(Saved { kept, version: tensor.version(), origin })
    }

    /// The tensor, once [`Node::unpack`] has been through it.
    fn tensor(&self) -> &Tensor {
        let Kept::Tensor(tensor) = &self.kept else {
            unreachable!("a derivative sees only unpacked tensors")
        };
        tensor
    }
}

pub(super) type SavedList = SmallVec<[Saved; 2]>;

pub(super) struct State {
    /// `None` once a backward pass has freed them.
    saved: Option<SavedList>,
    pub hooks: Option<Box<Hooks>>,
}

impl State {
    fn take_edges(&mut self) -> impl Iterator<Item = Edge> {
        self.saved.iter_mut().flatten().filter_map(|saved| match &mut saved.origin {
            Origin::Elsewhere(edge) => edge.take(),
            _ => None,
        })
    }

    pub fn walk(&self, walk: &mut Walk) {
        self.hooks.iter().for_each(|hooks| hooks.walk(walk));
        for Saved { kept, origin, .. } in self.saved.iter().flatten() {
            match kept {
                Kept::Tensor(tensor) => walk.tensor(tensor),
                Kept::Packed(packed) if Arc::strong_count(packed) == 1 => walk.callback(&packed.unpack),
                Kept::Packed(_) => {}
            }
            if let Origin::Elsewhere(Some(edge)) = origin {
                walk.node(&edge.node);
            }
        }
    }
}

pub struct Node {
    /// Greater than that of every node upstream.
    pub(super) sequence: u64,
    pub(super) rule: Rule,
    pub(super) inputs: Vec<Input>,
    pub(super) outputs: SmallVec<[Form; 1]>,
    pub(super) state: Mutex<State>,
    /// What ran the op if it was deferred, and so should run its derivative too.
    pub(super) backend: Option<&'static dyn Backend>,
    pub(super) birth: Option<Box<Birth>>,
}

impl Node {
    #[inline]
    pub(super) fn new(
        rule: Rule,
        inputs: Vec<Input>,
        outputs: SmallVec<[Form; 1]>,
        saved: SavedList,
    ) -> Arc<Node> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let state = Mutex::new(State { saved: Some(saved), hooks: None });
        // An accumulator is made under a lock, and by no call of its own.
        let birth = if let Rule::Accumulate { .. } = rule { None } else { Birth::now() };
        Arc::new(Node {
            sequence: NEXT.fetch_add(1, Relaxed),
            rule,
            inputs,
            outputs,
            state,
            backend: capture::busy_backend(),
            birth,
        })
    }

    pub(super) fn accumulator(leaf: &Tensor) -> Arc<Node> {
        let dense = !leaf.is_contiguous() && leaf.layout().is_ok_and(|layout| layout.is_dense());
        let strides = if dense { leaf.placement().strides.to_vec() } else { Vec::new() };
        let rule = Rule::Accumulate { leaf: leaf.identity().clone(), strides };
        Node::new(rule, Vec::new(), SmallVec::from_buf([Form::of(leaf)]), SavedList::new())
    }

    /// As PyTorch would print it, such as `MulBackward0`.
    pub fn name(&self) -> String {
        let capitalise = |word: &str| word[..1].to_uppercase() + &word[1..];
        match &self.rule {
            Rule::Primitive(op) => {
                let name = pytorch_name(&**op, self.inputs.len());
                name.split('_').filter(|word| !word.is_empty()).map(capitalise).collect::<String>()
                    + "Backward0"
            }
            Rule::Function(function) => function.name(),
            Rule::Accumulate { .. } => "AccumulateGrad".into(),
        }
    }

    /// No other node has this number.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Where each input's gradient goes.
    pub fn next(&self) -> impl Iterator<Item = Option<&Edge>> {
        self.inputs.iter().map(|input| input.edge.as_ref())
    }

    /// The gradients of the inputs, from those of the outputs.
    pub(super) fn differentiate(
        self: &Arc<Self>,
        grads: &Grads,
        needs: &[bool],
        keep: bool,
    ) -> Result<Grads> {
        let saved = self.unpack(keep)?;
        match &self.rule {
            Rule::Primitive(op) => {
                let call = Backward { node: self, grads, needs, saved: &saved };
                // Nothing flows back from an empty result, over whose other sizes a kernel could loop for ever.
                let is_empty = grads.iter().flatten().all(|grad| grad.numel() == 0);
                if is_empty && !call.is_recorded() {
                    call.each(|input| call.zeros(input))
                } else {
                    op.backward(&call)
                }
            }
            Rule::Function(function) => {
                let fill = |(grad, form): (&Option<Tensor>, &Form)| match grad {
                    None if function.wants_zeros() => form.zeros().map(Some),
                    grad => Ok(grad.clone()),
                };
                let grads = grads.iter().zip(&self.outputs).map(fill).collect::<Result<_>>()?;
                Ok(function.backward(grads, saved.iter().map(Saved::tensor).cloned().collect())?.into())
            }
            Rule::Accumulate { .. } => Ok(Grads::new()),
        }
    }

    fn unpack(self: &Arc<Self>, keep: bool) -> Result<SavedList> {
        let mut state = locked(&self.state);
        let stays = keep || state.saved.as_ref().is_some_and(SavedList::is_empty);
        let saved = if stays { state.saved.clone() } else { state.saved.take() };
        drop(state);
        let Some(mut saved) = saved else {
            let error = error!(Runtime, "an earlier backward pass freed the tensors that this one needs");
            return Err(error.hint("detach() what is carried over from an earlier step, or pass retain_graph=True to go through a graph twice"));
        };
        let with_history = modes::is_grad_enabled() || matches!(self.rule, Rule::Function(_));
        for Saved { kept, version, origin } in &mut saved {
            if let Kept::Packed(packed) = kept {
                let tensor = packed.unpack()?;
                (*version, *kept) = (tensor.version(), Kept::Tensor(tensor));
            }
            let Kept::Tensor(tensor) = kept else { continue };
            if tensor.version() != *version {
                let (shape, now) = (tensor.shape(), tensor.version());
                let error = error!(
                    Runtime,
                    "a tensor of shape {shape:?} that the gradient needs was modified by an inplace operation: \
                     it is at version {now}, but was saved at version {version}"
                );
                return Err(error.hint(
                    "if it is a weight, run this backward pass before the optimiser's step; otherwise use the op's \
                     form without the underscore, or clone() the tensor first",
                ));
            }
            let edge = match origin {
                _ if !with_history => None,
                Origin::Input(index) => self.inputs[*index].edge.clone(),
                Origin::Output(index) => {
                    self.carries_grad(*index).then(|| Edge { node: self.clone(), output: *index })
                }
                Origin::Elsewhere(edge) => edge.clone(),
                Origin::Leaf => None,
            };
            if let Some(edge) = edge {
                *tensor = tensor.detach();
                tensor.set_producer(edge);
            }
        }
        Ok(saved)
    }

    pub(super) fn carries_grad(&self, output: usize) -> bool {
        self.outputs[output].dtype.is_float_or_complex()
            && if let Rule::Primitive(op) = &self.rule { op.is_differentiable(output) } else { true }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let saved = self.state.get_mut().unwrap_or_else(PoisonError::into_inner).take_edges();
        let edges = self.inputs.iter_mut().filter_map(|input| input.edge.take()).chain(saved);
        drop_in_turn(edges.map(|edge| Doomed::Node(edge.node)));
    }
}

/// What a primitive's derivative can read.
pub struct Backward<'a> {
    node: &'a Node,
    grads: &'a Grads,
    needs: &'a [bool],
    saved: &'a [Saved],
}

impl Backward<'_> {
    /// The gradient of an op's first output, if that is the only one that can have one.
    pub fn grad(&self) -> &Tensor {
        self.grad_of(0).expect("a node runs only when a gradient has reached it")
    }

    /// `None` if no gradient has reached this output.
    pub fn grad_of(&self, output: usize) -> Option<&Tensor> {
        self.grads[output].as_ref()
    }

    pub fn grad_or_zeros(&self, output: usize) -> Result<Tensor> {
        self.grad_of(output).cloned().map_or_else(|| self.node.outputs[output].zeros(), Ok)
    }

    /// False for an input that is not there.
    pub fn needs(&self, input: usize) -> bool {
        self.needs.get(input).is_some_and(|&needs| needs)
    }

    pub fn input_count(&self) -> usize {
        self.needs.len()
    }

    /// An input that the op's `saves` named.
    pub fn input(&self, index: usize) -> &Tensor {
        self.find(|origin| matches!(origin, Origin::Input(own) if *own == index))
    }

    /// An output that the op's `saves` named.
    pub fn output(&self, index: usize) -> &Tensor {
        self.find(|origin| matches!(origin, Origin::Output(own) if *own == index))
    }

    fn find(&self, wanted: impl Fn(&Origin) -> bool) -> &Tensor {
        let saved = self.saved.iter().find(|saved| wanted(&saved.origin));
        saved.expect("`saves` names what `backward` reads").tensor()
    }

    /// The shape of any input, saved or not.
    pub fn shape(&self, input: usize) -> &[Dim] {
        &self.node.inputs[input].form.placement.shape
    }

    pub fn dtype(&self, input: usize) -> DType {
        self.node.inputs[input].form.dtype
    }

    /// Zeros like any input.
    pub fn zeros(&self, input: usize) -> Result<Tensor> {
        self.node.inputs[input].form.zeros()
    }

    /// Whether this backward pass is itself being recorded, so that a kernel without a derivative won't do.
    pub fn is_recorded(&self) -> bool {
        modes::is_grad_enabled()
    }

    /// Calls `formula(i)` for each input `i` that needs a gradient.
    pub fn each(&self, mut formula: impl FnMut(usize) -> Result<Tensor>) -> Result<Grads> {
        let mut grads = Grads::new();
        for (input, &needs) in self.needs.iter().enumerate() {
            grads.push(if needs { Some(formula(input)?) } else { None });
        }
        Ok(grads)
    }

    /// Differentiates `composite`, the op written in other ops, which lets a fused kernel have
    /// higher derivatives. All inputs must have been saved. It returns the op's first output.
    pub fn through(&self, composite: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Grads> {
        self.through_many(|inputs| Ok(vec![composite(inputs)?]))
    }

    /// As [`through`](Self::through), for a `composite` that returns all the differentiable outputs.
    pub fn through_many(&self, composite: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Grads> {
        let options = super::BackwardOptions { retain_graph: true, create_graph: self.is_recorded() };
        modes::with(modes::Modes { grad: true, ..modes::get() }, || {
            // Each input gets a node of its own, since two of them may be one tensor.
            let separate = |index: usize| match self.input(index) {
                input if !self.needs(index) => Ok(input.clone()),
                input if input.requires_grad() => input.alias(),
                input => input.detach().requires_grad_(true),
            };
            let inputs = (0..self.input_count()).map(separate).collect::<Result<Vec<_>>>()?;
            let needed: Vec<_> =
                (0..inputs.len()).filter(|&i| self.needs(i)).map(|i| inputs[i].clone()).collect();
            let pairs = composite(&inputs)?.into_iter().zip(self.grads.iter().cloned());
            let (outputs, seeds): (Vec<_>, Vec<_>) =
                pairs.filter(|(output, seed)| seed.is_some() && output.requires_grad()).unzip();
            if outputs.is_empty() {
                return Ok(self.needs.iter().map(|_| None).collect());
            }
            let mut grads = super::grad(&outputs, &seeds, &needed, options)?.into_iter();
            Ok(self.needs.iter().map(|&needs| if needs { grads.next().flatten() } else { None }).collect())
        })
    }
}
