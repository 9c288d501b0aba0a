//! Makes the node of a primitive.

use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Form, Input, Origin, Rule, Saved, SavedList};
use super::{Edge, Node};
use crate::ops::strided::WriteThroughView;
use crate::primitive::{Needs, Output, Primitive, Saves};
use crate::{Result, Tensor, modes};

/// What must be taken before a kernel runs, since that may overwrite an input.
pub(crate) struct Recording {
    inputs: Vec<Input>,
    saved: SavedList,
    saves: Saves,
}

impl Recording {
    /// `None` if there is nothing to record. `targets` are the inputs that will be overwritten.
    #[inline]
    pub fn begin(
        op: &dyn Primitive,
        inputs: &[&Tensor],
        specs: &[Output],
        targets: &[&Tensor],
    ) -> Result<Option<Self>> {
        let carries_grad =
            |(index, spec): (usize, &Output)| spec.dtype.is_float_or_complex() && op.is_differentiable(index);
        let records = inputs.iter().any(|input| input.requires_grad())
            && modes::is_grad_enabled()
            && (!targets.is_empty() || specs.iter().enumerate().any(carries_grad));
        if records { Recording::new(op, inputs, targets).map(Some) } else { Ok(None) }
    }

    fn new(op: &dyn Primitive, tensors: &[&Tensor], targets: &[&Tensor]) -> Result<Recording> {
        let mut tracked = targets.iter().filter(|target| target.dtype().is_float_or_complex());
        tracked.try_for_each(|target| target.check_writable_under_grad())?;
        let inputs: Vec<_> = tensors.iter().map(|tensor| Input::of(tensor)).collect();
        let needs: SmallVec<[bool; 8]> = inputs.iter().map(|input| input.edge.is_some()).collect();
        let saves = op.saves(Needs(&needs));
        let mut saved = SavedList::new();
        for (index, &tensor) in tensors.iter().enumerate().filter(|&(index, _)| saves.has_input(index)) {
            let doomed = targets.iter().any(|target| target.storage().is(tensor.storage()));
            let copy = doomed.then(|| tensor.detach().copy()).transpose()?;
            saved.push(Saved::new(copy.as_ref().unwrap_or(tensor), Origin::Input(index))?);
        }
        Ok(Recording { inputs, saved, saves })
    }

    fn node<'a>(
        mut self,
        op: Arc<dyn Primitive>,
        outputs: impl Iterator<Item = &'a Tensor>,
    ) -> Result<Arc<Node>> {
        let mut forms = SmallVec::new();
        for (index, output) in outputs.enumerate() {
            forms.push(Form::of(output));
            if self.saves.has_output(index) {
                self.saved.push(Saved::new(output, Origin::Output(index))?);
            }
        }
        Ok(Node::new(Rule::Primitive(op), self.inputs, forms, self.saved))
    }

    pub fn finish(self, op: Arc<dyn Primitive>, outputs: &[Tensor]) -> Result<()> {
        let node = self.node(op, outputs.iter())?;
        for (output, tensor) in outputs.iter().enumerate() {
            // A view of a view that autograd did not see has no history either.
            if node.carries_grad(output)
                && tensor.0.view.as_ref().is_none_or(|view| view.tracked || node.has_edges())
            {
                tensor.set_producer(Edge { node: node.clone(), output });
            }
        }
        Ok(())
    }

    pub fn finish_in_place(self, op: Arc<dyn Primitive>, targets: &[&Tensor]) -> Result<()> {
        let node = self.node(op, targets.iter().copied())?;
        let mut tracked = targets.iter().enumerate().filter(|&(output, _)| node.carries_grad(output));
        tracked.try_for_each(|(output, target)| target.rewrite_history(Edge { node: node.clone(), output }))
    }
}

impl Node {
    fn has_edges(&self) -> bool {
        self.next().any(|edge| edge.is_some())
    }
}

/// The new history of `base`, after a view of it was overwritten with `written`.
pub(super) fn write_through_view(base: &Tensor, written: &Tensor) -> Result<Edge> {
    let op = WriteThroughView { base: base.geometry(), view: written.geometry() };
    let node = Recording::new(&op, &[base, written], &[])?.node(Arc::new(op), [base].into_iter())?;
    Ok(Edge { node, output: 0 })
}
