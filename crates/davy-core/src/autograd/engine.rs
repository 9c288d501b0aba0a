//! The backward pass. Nodes run from the newest to the oldest, which is a topological order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::node::{Form, Rule};
use super::{Edge, Grads, Identity, Node, Running, anomaly, locked};
use crate::capture::{self, Scope};
use crate::modes::{self, Modes};
use crate::{Device, Dim, Error, Result, Tensor, host, profile};

/// How a backward pass runs. By default it keeps and records nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BackwardOptions {
    /// Keep the saved tensors, so that the graph can be gone through again.
    pub retain_graph: bool,
    /// Record the pass itself, for higher derivatives.
    pub create_graph: bool,
}

impl BackwardOptions {
    pub fn new(retain_graph: bool, create_graph: bool) -> BackwardOptions {
        BackwardOptions { retain_graph, create_graph }
    }
}

/// Adds gradients to the `grad` of `inputs`, or of every leaf. A seed of `None` is 1.
pub fn backward(
    outputs: &[Tensor],
    seeds: &[Option<Tensor>],
    inputs: Option<&[Tensor]>,
    options: BackwardOptions,
) -> Result<()> {
    let mut pass = Pass::new(outputs, seeds, options).map_err(|error| error.in_op("backward"))?;
    if let Some(inputs) = inputs {
        pass.limit_to(inputs).map_err(|error| error.in_op("backward"))?;
        inputs.iter().try_for_each(Tensor::retain_grad)?;
    }
    pass.run()
}

/// Returns the gradients of `inputs`: `None` for one on which no output depends.
pub fn grad(
    outputs: &[Tensor],
    seeds: &[Option<Tensor>],
    inputs: &[Tensor],
    options: BackwardOptions,
) -> Result<Vec<Option<Tensor>>> {
    let mut pass = Pass::new(outputs, seeds, options).map_err(|error| error.in_op("grad"))?;
    pass.limit_to(inputs).map_err(|error| error.in_op("grad"))?;
    pass.results = Some(vec![None; inputs.len()]);
    pass.run()?;
    Ok(pass.results.unwrap_or_default())
}

impl Tensor {
    /// Adds this one-element tensor's gradient to the `grad` of each leaf that it depends on.
    pub fn backward(&self) -> Result<()> {
        backward(std::slice::from_ref(self), &[None], None, BackwardOptions::default())
    }
}

struct Pass {
    options: BackwardOptions,
    /// The gradients that have arrived, by their node's sequence number.
    pending: BTreeMap<u64, (Arc<Node>, Grads)>,
    /// `None` if all leaves are wanted.
    limits: Option<Limits>,
    /// `None` if gradients go to `grad` fields.
    results: Option<Vec<Option<Tensor>>>,
}

struct Limits {
    /// For each wanted tensor, its edge and its place in the results, sorted by node.
    wanted: Vec<(Edge, usize)>,
    /// The nodes that are wanted or lead to one that is.
    useful: Rc<BTreeSet<u64>>,
}

impl Pass {
    fn new(outputs: &[Tensor], seeds: &[Option<Tensor>], options: BackwardOptions) -> Result<Pass> {
        ensure!(
            outputs.len() == seeds.len(),
            Runtime,
            "got {} gradients for {} outputs",
            seeds.len(),
            outputs.len()
        );
        let mut pass = Pass { options, pending: BTreeMap::new(), limits: None, results: None };
        for (index, (output, seed)) in outputs.iter().zip(seeds).enumerate() {
            let Some(edge) = output.edge() else {
                bail!(
                    Runtime,
                    "output {index} does not require grad: no input did, or it was made under no_grad()"
                );
            };
            let seed = match seed {
                Some(seed) => {
                    let fits = Dim::require_all_eq(seed.shape(), output.shape())
                        && seed.dtype().is_complex() == output.dtype().is_complex();
                    ensure!(fits, Runtime, "the gradient {seed:?} does not fit output {index}, {output:?}");
                    seed.clone()
                }
                None if output.numel() == 1 && output.dtype().is_float() => output.ones_like()?,
                None => {
                    let error = error!(
                        Runtime,
                        "only a real scalar needs no gradient, but output {index} is {output:?}"
                    );
                    return Err(error.hint("reduce it with sum() or mean(), or pass a gradient of its shape"));
                }
            };
            modes::with(pass.modes(), || pass.send(&edge, conform(seed, &Form::of(output))?))?;
        }
        Ok(pass)
    }

    fn modes(&self) -> Modes {
        Modes { grad: self.options.create_graph, inference: false, ..modes::get() }
    }

    fn limit_to(&mut self, inputs: &[Tensor]) -> Result<()> {
        ensure!(!inputs.is_empty(), Runtime, "inputs cannot be empty");
        let edge_of = |(index, input): (usize, &Tensor)| match input.edge() {
            Some(edge) => Ok((edge, index)),
            None => bail!(Runtime, "input {index} does not require grad"),
        };
        let mut wanted = inputs.iter().enumerate().map(edge_of).collect::<Result<Vec<_>>>()?;
        wanted.sort_by_key(|(edge, _)| edge.node.sequence);

        let mut frontier: BTreeMap<u64, &Node> =
            self.pending.iter().map(|(&key, (node, _))| (key, &**node)).collect();
        let mut reached = Vec::new();
        while let Some((_, node)) = frontier.pop_last().filter(|&(key, _)| key > wanted[0].0.node.sequence) {
            frontier.extend(node.next().flatten().map(|edge| (edge.node.sequence, &*edge.node)));
            reached.push(node);
        }
        let mut useful: BTreeSet<_> = wanted.iter().map(|(edge, _)| edge.node.sequence).collect();
        for node in reached.into_iter().rev() {
            if node.next().flatten().any(|edge| useful.contains(&edge.node.sequence)) {
                useful.insert(node.sequence);
            }
        }
        self.pending.retain(|key, _| useful.contains(key));
        self.limits = Some(Limits { wanted, useful: useful.into() });
        Ok(())
    }

    fn send(&mut self, edge: &Edge, grad: Tensor) -> Result<()> {
        // `set_` or `data` may have given the tensor another shape or type than its producer did.
        let is_leaf = matches!(edge.node.rule, Rule::Accumulate { .. });
        let grad = if is_leaf { grad } else { conform(grad, &edge.node.outputs[edge.output])? };
        let arrival = || (edge.node.clone(), smallvec![None; edge.node.outputs.len()]);
        let slot = &mut self.pending.entry(edge.node.sequence).or_insert_with(arrival).1[edge.output];
        *slot = Some(match slot.take() {
            None => grad,
            Some(sum) if !self.options.create_graph && sum.is_disposable() => sum.add_(&grad)?,
            Some(sum) if !self.options.create_graph && grad.is_disposable() => grad.add_(&sum)?,
            Some(sum) => sum.add(&grad)?,
        });
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let roots = self.pending.values().map(|(node, _)| node.clone()).collect();
        Running::during(roots, self.limits.as_ref().map(|limits| limits.useful.clone()), || self.visit_all())
    }

    /// From the first node of a compiled region on, the pass is deferred too. Running what is pending
    /// first keeps an error in the forward pass from leaving any `grad` without values.
    fn visit_all(&mut self) -> Result<()> {
        capture::flush()?;
        let mut scope = None;
        let visited = modes::with(self.modes(), || {
            while let Some((_, (node, grads))) = self.pending.pop_last() {
                host::between_ops()?;
                if let (None, Some(backend)) = (&scope, node.backend) {
                    scope = Some(Scope::enter(backend));
                }
                let _span = profile::span(|| format!("autograd::engine::evaluate_function: {}", node.name()));
                self.visit(&node, grads).map_err(|error| anomaly::blame(&node, error))?;
            }
            Ok(())
        });
        Error::first_of(scope.map_or(Ok(()), Scope::finish).and_then(|()| capture::flush()), visited)
    }

    fn visit(&mut self, node: &Arc<Node>, mut grads: Grads) -> Result<()> {
        let hooks = node.hooks();
        hooks.iter().try_for_each(|hooks| hooks.on_tensors(&mut grads))?;
        if let (Some(results), Some(Limits { wanted, .. })) = (&mut self.results, &self.limits) {
            let first = wanted.partition_point(|(edge, _)| edge.node.sequence < node.sequence);
            for (edge, index) in
                wanted[first..].iter().take_while(|(edge, _)| edge.node.sequence == node.sequence)
            {
                results[*index] = grads[edge.output].clone();
            }
        }
        for (output, tensor) in hooks.iter().flat_map(|hooks| &hooks.retained) {
            if let (Some(tensor), Some(grad)) = (tensor.upgrade(), &grads[*output]) {
                accumulate(&tensor, grad.clone(), &[], false)?;
            }
        }

        let is_useful = |edge: &Edge| {
            self.limits.as_ref().is_none_or(|limits| limits.useful.contains(&edge.node.sequence))
        };
        let needs: SmallVec<[bool; 8]> = node.next().map(|edge| edge.is_some_and(is_useful)).collect();
        let accumulates = matches!(node.rule, Rule::Accumulate { .. }) && self.results.is_none();
        if !accumulates && !needs.contains(&true) {
            return Ok(());
        }
        hooks.iter().try_for_each(|hooks| hooks.before(&mut grads))?;
        if grads.iter().all(Option::is_none) {
            return Ok(());
        }
        if let Rule::Accumulate { leaf, strides } = &node.rule
            && let Some(grad) = if hooks.is_some() { grads[0].clone() } else { grads[0].take() }
        {
            accumulate(leaf, grad, strides, !self.options.create_graph)?;
            return hooks.iter().try_for_each(|hooks| hooks.after(&mut Grads::new(), &grads));
        }
        let span = profile::span(|| node.name());
        let mut results = node.differentiate(&grads, &needs, self.options.retain_graph)?;
        drop(span);
        anomaly::check(&results, &needs)?;
        hooks.iter().try_for_each(|hooks| hooks.after(&mut results, &grads))?;
        // A result may be one of these, and can be reused only when nothing else holds it.
        drop(grads);
        for ((input, result), needs) in node.inputs.iter().zip(results).zip(needs) {
            if let (Some(edge), Some(result), true) = (&input.edge, result, needs) {
                self.send(edge, conform(result, &input.form)?)?;
            }
        }
        Ok(())
    }
}

/// Undoes broadcasting, promotion and a move between devices.
#[inline]
fn conform(mut grad: Tensor, form: &Form) -> Result<Tensor> {
    if grad.shape() != &form.placement.shape[..] {
        let (given, wanted) = (grad.shape(), &form.placement.shape);
        grad = grad.sum_to_size(wanted).map_err(|error| {
            error.reworded(error!(
                Runtime,
                "a gradient of shape {given:?} does not fit an input of shape {wanted:?}"
            ))
        })?;
    }
    let device = if grad.device() == Device::Meta { Device::Meta } else { form.device };
    if (grad.dtype(), grad.device()) == (form.dtype, device) {
        return Ok(grad);
    }
    grad.to_with(Some(device), Some(form.dtype), false, false, None)
}

/// Adds to a tensor's `grad`, which lies in memory as `strides` say, or else contiguously.
fn accumulate(tensor: &Identity, grad: Tensor, strides: &[Dim], in_place: bool) -> Result<()> {
    let old = locked(&tensor.state).grad.clone().map(|old| old.newest());
    let sum = match old {
        Some(old) => {
            let fits = Dim::require_all_eq(old.shape(), grad.shape());
            ensure!(
                fits,
                Runtime,
                "a gradient of shape {:?} cannot be added to one of shape {:?}",
                grad.shape(),
                old.shape()
            );
            if in_place { old.add_(&grad) } else { old.add(&grad) }?
        }
        None if strides.is_empty() && grad.is_contiguous() && grad.is_disposable() => grad.detach(),
        None if strides.is_empty() => grad.copy_with(Some(crate::MemoryFormat::Contiguous))?,
        None => Tensor::empty_strided_with(grad.shape(), strides, grad.options())?.copy_(&grad)?,
    };
    let _old = locked(&tensor.state).grad.replace(sum);
    Ok(())
}
