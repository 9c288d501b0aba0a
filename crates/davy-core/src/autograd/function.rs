//! Derivatives that the user writes.

use std::sync::atomic::Ordering::Relaxed;

use super::node::{Form, Input, Origin, Rule, Saved};
use super::{Edge, Node, ViewOf};
use crate::{Result, Tensor};

pub trait Function: Send + Sync {
    fn name(&self) -> String;

    /// Whether an output that no gradient reached gets zeros in place of `None`.
    fn wants_zeros(&self) -> bool;

    /// As [`Callback::held`](super::Callback::held).
    fn held(&self) -> &dyn std::any::Any;

    /// One gradient for each input, from one for each output.
    fn backward(&self, grads: Vec<Option<Tensor>>, saved: Vec<Tensor>) -> Result<Vec<Option<Tensor>>>;
}

/// What the user's forward pass, which ran unrecorded, has done.
pub struct FunctionCall {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub saved: Vec<Tensor>,
    /// The inputs that it changed in place.
    pub dirty: Vec<Tensor>,
    pub non_differentiable: Vec<Tensor>,
}

impl FunctionCall {
    /// Returns the outputs, with `function` as their history.
    pub fn record(&self, function: Box<dyn Function>) -> Result<Vec<Tensor>> {
        let among = |list: &[Tensor], tensor: &Tensor| list.iter().any(|other| other.is(tensor));
        for tensor in &self.dirty {
            let passes_through = among(&self.inputs, tensor) && among(&self.outputs, tensor);
            ensure!(passes_through, Runtime, "a tensor marked dirty must be both an input and an output");
            tensor.check_writable_under_grad()?;
            tensor.0.data.version().fetch_add(1, Relaxed);
        }
        let carries_grad = |tensor: &Tensor| {
            tensor.dtype().is_float_or_complex() && !among(&self.non_differentiable, tensor)
        };
        let save = |tensor: &Tensor| {
            let is_result =
                carries_grad(tensor) && (!among(&self.inputs, tensor) || among(&self.dirty, tensor));
            let origin = match self.outputs.iter().position(|output| output.is(tensor)) {
                Some(index) if is_result => Origin::Output(index),
                _ if tensor.requires_grad() && tensor.is_leaf() => Origin::Leaf,
                _ => Origin::Elsewhere(tensor.edge()),
            };
            Saved::new(tensor, origin)
        };
        let saved = self.saved.iter().map(save).collect::<Result<_>>()?;
        let inputs = self.inputs.iter().map(Input::of).collect();
        let node =
            Node::new(Rule::Function(function), inputs, self.outputs.iter().map(Form::of).collect(), saved);

        let attach = |(output, tensor): (usize, &Tensor)| {
            let edge = Edge { node: node.clone(), output };
            if !carries_grad(tensor) {
                return Ok(if tensor.requires_grad() { tensor.detach() } else { tensor.clone() });
            }
            if among(&self.dirty, tensor) {
                return tensor.rewrite_history(edge).map(|()| tensor.clone());
            }
            // A later write to an alias of an input would bypass the user's derivative.
            let aliased = self.inputs.iter().find(|input| input.storage().is(tensor.storage()));
            let result = Tensor::new(tensor.0.data.clone(), aliased.map(ViewOf::untracked));
            result.set_producer(edge);
            Ok(result)
        };
        self.outputs.iter().enumerate().map(attach).collect()
    }
}
