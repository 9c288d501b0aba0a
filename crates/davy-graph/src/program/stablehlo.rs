//! A program as a StableHLO module, whose symbolic sizes are dynamic dimensions.

use std::collections::HashMap;
use std::fmt::Write;

use davy_core::capture;
use davy_core::dim::Condition;
use davy_core::graph::Ref;
use davy_core::hlo::{Builder, STATUS_LEN, quoted};
use davy_core::prelude::*;

use super::run::bytes_of;
use super::{Held, Program, State};
use crate::stablehlo::{Translation, constants};

/// More bytes of weights than this are not written as text, which would be twice as long.
const MAX_EMBEDDED: usize = 1 << 28;

fn named(name: &str) -> String {
    format!("davy.name = {}", quoted(name))
}

/// An assertion's message has its placeholders in braces, so other text may have none.
fn unbraced(text: impl ToString) -> String {
    text.to_string().replace('{', "(").replace('}', ")")
}

impl Program {
    /// The indices of the state that a module takes as arguments: what the program writes, and unless
    /// `embed_weights` all the rest.
    pub fn stablehlo_state(&self, embed_weights: bool) -> Vec<usize> {
        let written = |state: &State| self.held_if_written(state).is_some();
        (0..self.state.len()).filter(|&index| !embed_weights || written(&self.state[index])).collect()
    }

    fn held_if_written(&self, state: &State) -> Option<&Held> {
        self.held.iter().find(|held| held.first == state.tensor.value && held.is_written_back())
    }

    /// `@main` takes the inputs, the [state](Self::stablehlo_state), and a seed if an op is random. It gives the
    /// outputs, the inputs and the state that are written, and a status if an op can refuse its values.
    pub fn to_stablehlo(&self, embed_weights: bool) -> Result<String> {
        ensure!(!capture::is_tracing(), NotImplemented, "a program cannot be lowered inside an export");
        if let Some(size) = self.sizes.first() {
            let symbol = &size.symbol;
            let error =
                error!(NotImplemented, "the size {symbol} comes from data, which StableHLO cannot express");
            let error = error.hint("keep a fixed size and use a mask");
            let takes_it = self.nodes[size.after.min(self.nodes.len())..].iter().find(|node| {
                let mut sizes = node.inputs.iter().chain(&node.outputs).flat_map(|own| &own.placement.shape);
                sizes.any(|size| size.symbols().contains(&symbol[..]))
            });
            return Err(match takes_it {
                Some(node) => error.in_node(node.op.name(), node.origin.as_deref()),
                None => error,
            });
        }
        self.module(&self.stablehlo_state(embed_weights))
    }

    fn module(&self, passed: &[usize]) -> Result<String> {
        let builder = &Builder::new(Default::default());
        let lasts = self.inputs.iter().map(|input| input.last).chain(self.held.iter().map(|held| held.last));
        let mut translation = Translation::new(builder, &self.nodes, &Vec::from_iter(lasts));
        for (input, argument) in self.inputs.iter().zip(self.sized_arguments(builder)) {
            translation.memory.supply(input.first.value, argument);
        }
        let passed = Vec::from_iter(passed.iter().map(|&index| &self.state[index]));
        self.supply_held(builder, &passed, &mut translation)?;
        let is_random = self.nodes.iter().any(|node| node.op.is_random());
        let seed = is_random.then(|| builder.argument(DType::Int64, &[], &named("seed")));
        for (index, node) in self.nodes.iter().enumerate() {
            let own = seed.filter(|_| node.op.is_random()).map(|seed| vec![seed, seed.alike(index as i64)]);
            translation.add(index, node, constants(builder, node), own.unwrap_or_default())?;
        }

        let later = |first: &Ref, last: usize| Ref { value: last, ..first.clone() };
        let outputs = self.outputs.iter().enumerate().map(|(at, own)| (format!("output {at}"), own.clone()));
        let inputs = self.inputs.iter().filter(|input| input.last != input.first.value);
        let inputs = inputs.map(|input| (input.name.clone(), later(&input.first, input.last)));
        let state = passed.iter().filter_map(|state| {
            Some((state.name.clone(), later(&state.tensor, self.held_if_written(state)?.last)))
        });
        let mut results = Vec::new();
        for (name, reference) in outputs.chain(inputs).chain(state) {
            results.push((translation.memory.read(&reference)?, named(&name)));
        }
        results.extend(builder.status().map(|status| (status, named("status"))));

        let mut text = String::new();
        for (number, &owner) in (1..).zip(&translation.owners) {
            let (name, place) = (self.nodes[owner].op.name(), self.nodes[owner].origin.as_deref());
            let place = place.map_or(String::new(), |place| format!(" at {}", quoted(place)));
            _ = writeln!(
                text,
                "// status[0] == {number}: {name}{place} refused the values in status[1:{STATUS_LEN}]"
            );
        }
        text += "module @davy {\n";
        Ok(text + &builder.finish(&results).0 + "}\n")
    }

    /// An argument for each input. Their dimensions give the symbols their values, and are asserted to fit.
    fn sized_arguments<'a>(&self, builder: &'a Builder) -> Arrays<'a> {
        let argument = |input: &super::Input| {
            builder.argument(input.first.dtype, &input.first.placement.shape, &named(&input.name))
        };
        let arguments = Vec::from_iter(self.inputs.iter().map(argument));
        for (input, &argument) in self.inputs.iter().zip(&arguments) {
            for (dim, wanted) in input.first.placement.shape.iter().enumerate() {
                let Some((symbol, scale, shift)) = wanted.as_linear() else { continue };
                let size = builder.measure(argument, dim);
                builder
                    .bind(symbol, &|| if (scale, shift) == (1, 0) { size } else { (size - shift) / scale });
                let rule =
                    unbraced(format!("dimension {dim} of input '{}' must have size {wanted}", input.name));
                let values = [builder.size(wanted), size];
                builder.assert(size.eq(wanted), &values, &format!("{rule} = {{0}}, but has {{1}}"));
            }
        }
        for symbol in &self.symbols {
            let (size, rule) = (builder.size(&Dim::symbol(&symbol.name)), unbraced(symbol));
            if self
                .inputs
                .iter()
                .flat_map(|input| &input.first.placement.shape)
                .any(|size| size.symbols().contains(&symbol.name[..]))
            {
                let within = size.ge(symbol.min) & size.le(symbol.max.unwrap_or(i64::MAX));
                builder.assert(
                    within,
                    &[size],
                    &format!("the program was exported for {rule}, not for {{0}}"),
                );
            }
        }
        for condition in &self.conditions {
            let [a, b] = condition.sides().map(|side| builder.size(side));
            let holds = match condition {
                Condition::Equal(..) => a.eq(b),
                Condition::Unequal(..) => a.ne(b),
                Condition::AtMost(..) => a.le(b),
            };
            let rule = unbraced(condition);
            builder.assert(
                holds,
                &[a, b],
                &format!("the program relies on {rule}, but the sides are {{0}} and {{1}}"),
            );
        }
        arguments
    }

    /// Makes the held buffers from the `passed` state, and from constants where that leaves a gap.
    fn supply_held<'a>(
        &self,
        builder: &'a Builder,
        passed: &[&State],
        translation: &mut Translation<'a>,
    ) -> Result<()> {
        let argument = |state: &&State| {
            builder.argument(state.tensor.dtype, &state.tensor.placement.shape, &named(&state.name))
        };
        let (arguments, mut embedded) = (Vec::from_iter(passed.iter().map(argument)), 0);
        let references = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs);
        let dtypes = HashMap::<_, _>::from_iter(references.map(|own| (own.value, own.dtype)));
        for held in &self.held {
            let storage = held.storage()?;
            let parts = passed.iter().zip(&arguments).filter(|(state, _)| state.tensor.value == held.first);
            let parts = Vec::from_iter(parts.map(|(state, &argument)| (&state.tensor, argument)));
            let Some(dtype) = parts.first().map(|part| part.0.dtype).or(dtypes.get(&held.first).copied())
            else {
                continue;
            };
            let bytes = |part: &Ref| Dim::product(&part.placement.shape) * part.dtype.size();
            let dtype = if storage.nbytes().is_multiple_of(dtype.size()) { dtype } else { DType::UInt8 };
            let shape = [Dim::from(storage.nbytes() / dtype.size())];
            let whole = parts
                .iter()
                .find(|(part, _)| part.placement.is_packed() && bytes(part) == Dim::from(storage.nbytes()));
            if let Some((part, argument)) = whole {
                translation.memory.supply(held.first, argument.in_memory_order(&part.placement));
                continue;
            }
            embedded += storage.nbytes();
            if embedded > MAX_EMBEDDED {
                let error =
                    error!(Value, "more than {} MiB of tensors would be written as text", MAX_EMBEDDED >> 20);
                return Err(error.hint("embed_weights=False makes the parameters and buffers arguments"));
            }
            translation
                .memory
                .supply(held.first, builder.table(dtype, &shape, &bytes_of(storage)?.to_vec::<u8>()?));
            for (part, argument) in parts {
                translation.memory.write(held.first, part, None, argument)?;
            }
        }
        Ok(())
    }
}
