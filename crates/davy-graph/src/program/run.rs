//! Runs a program.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{MutexGuard, PoisonError};

use davy_core::graph::{Ref, Values};
use davy_core::modes::{self, Modes};
use davy_core::storage::Storage;
use davy_core::{DType, Geometry, MemoryFormat, Result, Tensor, capture, ensure, error, host, shape};

use super::Program;
use super::stages::with_sizes;

/// What a run would write, each as the tensor to be written and its new elements.
#[must_use]
#[derive(Default)]
pub(super) struct Writes {
    pub inputs: Vec<(Tensor, Tensor)>,
    /// Whole held buffers, as bytes.
    pub state: Vec<(Tensor, Tensor)>,
}

impl Writes {
    pub fn commit(self) -> Result<()> {
        capture::flush()?;
        let mut all = self.inputs.iter().chain(&self.state);
        let any_tensor = Modes { grad: false, inference: true, ..modes::get() };
        let write = || all.try_for_each(|(old, new)| old.copy_(new).map(drop));
        capture::suspended(|| host::unstoppable(|| modes::with(any_tensor, write)))
    }
}

pub(super) fn bytes_of(storage: &Storage) -> Result<Tensor> {
    Tensor::from_storage(storage.clone(), DType::UInt8, Geometry::contiguous(shape![storage.nbytes()].into()))
}

fn addresses(tensor: &Tensor) -> Result<Range<usize>> {
    let start = tensor.read(|view| Ok(view.data::<u8>().as_ptr().addr()))?;
    Ok(start..start + tensor.layout()?.extent() * tensor.dtype().size())
}

/// Runs `work` on current values, with ops that run at once and record nothing.
pub(super) fn directly<R: Send>(work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    ensure!(!capture::is_tracing(), NotImplemented, "an exported program cannot run inside another export");
    capture::flush()?;
    capture::suspended(|| host::unrepeatable(|| host::stoppable(work)))
}

impl Program {
    /// The outputs for these inputs. What the program writes in place, in its state or its inputs, is
    /// written only if the whole run succeeds.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        directly(|| {
            let _turn = self.take_turn();
            let (outputs, writes) = self.compute(inputs, &Vec::from_iter(&self.outputs))?;
            writes.commit().map(|()| outputs)
        })
    }

    /// Runs that write the state take turns.
    pub(super) fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let writes_state = self.held.iter().any(|held| held.is_written_back());
        writes_state.then(|| self.cache.turn.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn compute(&self, inputs: &[Tensor], wanted: &[&Ref]) -> Result<(Vec<Tensor>, Writes)> {
        let mut bindings = self.bind(inputs)?;
        let changed_inputs =
            || self.inputs.iter().zip(inputs).filter(|(input, _)| input.last != input.first.value);
        let changed_state = || self.held.iter().filter(|held| held.is_written_back());
        let keep = changed_inputs().map(|(input, _)| input.last).chain(changed_state().map(|held| held.last));
        let keep: Vec<_> = keep.chain(wanted.iter().map(|reference| reference.value)).collect();
        let stages = self.cache.routes.get_or_make(keep.clone(), || Ok(self.stages(&keep)))?;
        let mut values = self.first_values(inputs)?;
        if changed_inputs().next().is_some() || changed_state().next().is_some() {
            self.check_writes(inputs)?;
        }
        let storage = |values: &Values, value: usize| {
            values[value].clone().ok_or_else(|| error!(Runtime, "value {value} was never made"))
        };

        let mut key = Vec::from_iter(bindings.values().copied());
        for (index, stage) in stages.iter().enumerate() {
            stage
                .conditions
                .iter()
                .try_for_each(|&condition| self.check(&self.conditions[condition], &bindings))?;
            let so_far = stage.run(&self.nodes, &bindings, std::mem::take(&mut key), &mut values)?;
            if let Some(size) = self.sizes.get(index) {
                let source =
                    with_sizes(&size.source, &bindings)?.tensor(storage(&values, size.source.value)?);
                let value: i64 = source.item()?.to();
                bindings.insert(size.symbol.clone(), value);
                ensure!(
                    value >= 0,
                    Runtime,
                    "a size cannot be negative{}",
                    self.explain([&size.symbol[..]], &bindings)
                );
                key = vec![so_far, value];
            }
            stage.spent.iter().for_each(|&value| values[value] = None);
        }

        // A caller must not reach a constant through a result, nor see a later commit in one.
        let guarded = self.held.iter().filter(|held| held.constant || held.first != held.last);
        let guarded: HashSet<_> = guarded
            .map(|held| held.first)
            .chain(changed_inputs().map(|(input, _)| input.first.value))
            .collect();
        let tensor = |reference: &Ref| {
            let Ref { value, dtype, placement } = with_sizes(reference, &bindings)?;
            Tensor::from_storage(storage(&values, value)?, dtype, Geometry::clone(&placement))
        };
        let result = |&reference: &&Ref| -> Result<Tensor> {
            let tensor = tensor(reference);
            if guarded.contains(&reference.value) { tensor?.copy() } else { tensor }
        };
        let mut writes = Writes::default();
        for (input, given) in changed_inputs() {
            writes.inputs.push((given.clone(), tensor(&Ref { value: input.last, ..input.first.clone() })?));
        }
        for held in changed_state() {
            writes.state.push((bytes_of(held.storage()?)?, bytes_of(&storage(&values, held.last)?)?));
        }
        Ok((wanted.iter().map(result).collect::<Result<_>>()?, writes))
    }

    fn first_values(&self, inputs: &[Tensor]) -> Result<Values> {
        let mut values = vec![None; self.value_count];
        for held in &self.held {
            values[held.first] = Some(held.storage()?.clone());
        }
        for (input, given) in self.inputs.iter().zip(inputs) {
            // This waits for a value that another thread's compiled call still owes.
            given.read(|_| Ok(()))?;
            let usable = given.is_contiguous() && given.placement().offset == 0;
            let packed = if usable {
                given.clone()
            } else {
                given.detach().copy_with(Some(MemoryFormat::Contiguous))?
            };
            values[input.first.value] = Some(packed.storage().clone());
        }
        Ok(values)
    }

    /// The recording took every input for a buffer of its own, with no history.
    fn check_writes(&self, inputs: &[Tensor]) -> Result<()> {
        let mut spans = Vec::new();
        for (input, given) in self.inputs.iter().zip(inputs) {
            let (name, written) = (&input.name, input.last != input.first.value);
            let tracked = written && given.requires_grad() && modes::is_grad_enabled();
            ensure!(
                !tracked,
                Runtime,
                "the program writes input '{name}', which therefore cannot require gradients"
            );
            let expanded = written && given.layout()?.is_expanded();
            ensure!(
                !expanded,
                Runtime,
                "the program writes input '{name}', several of whose elements share one address"
            );
            let refuses = written && given.storage().is_read_only();
            ensure!(!refuses, Runtime, "the program writes input '{name}', whose memory is read-only");
            spans.push((addresses(given)?, written, Some(name)));
        }
        for held in &self.held {
            let refuses = held.is_written_back() && held.storage()?.is_read_only();
            ensure!(!refuses, Runtime, "the program writes a buffer whose memory is read-only");
            spans.push((addresses(&bytes_of(held.storage()?)?)?, held.is_written_back(), None));
        }
        for (index, (own, written, name)) in spans.iter().enumerate().take(inputs.len()) {
            let clash = spans[index + 1..].iter().find(|(other, other_written, _)| {
                (*written || *other_written) && own.start.max(other.start) < own.end.min(other.end)
            });
            if let (Some(name), Some((.., other))) = (name, clash) {
                let other = other.map_or("the program's state".into(), |other| format!("input '{other}'"));
                let error =
                    error!(Runtime, "input '{name}' shares memory with {other}, and one of them is written");
                return Err(error.hint("pass a clone()"));
            }
        }
        Ok(())
    }
}
