//! Makes a program from the ops that this thread applies.

use std::collections::{BTreeMap, HashMap, HashSet};

use davy_core::capture::{Trace, Traced};
use davy_core::dim::{Scope, Symbol};
use davy_core::graph::Ref;
use davy_core::{DType, Device, Dim, Result, Tensor, ensure};

use super::{Held, Input, Program, Role, State};

/// While one lives, this thread's ops become nodes, and its questions about sizes become conditions.
pub struct Recording {
    trace: Trace,
    scope: Scope,
    symbols: Vec<Symbol>,
    inputs: Vec<(String, Ref)>,
    /// Each with the id of its storage.
    state: Vec<(State, usize)>,
    names: BTreeMap<String, Ref>,
}

impl Recording {
    pub fn begin() -> Result<Recording> {
        let (trace, scope) = (Trace::begin()?, Scope::begin());
        Ok(Recording {
            trace,
            scope,
            symbols: Vec::new(),
            inputs: Vec::new(),
            state: Vec::new(),
            names: BTreeMap::new(),
        })
    }

    /// A size for the shapes of inputs. Branches follow `example`.
    pub fn symbol(&mut self, symbol: Symbol, example: i64) -> Result<Dim> {
        let Symbol { name, min, max } = &symbol;
        let from_data = name.strip_prefix('u').is_some_and(|number| number.parse::<usize>().is_ok());
        ensure!(!from_data, Value, "the name '{name}' is reserved for a size that comes from data");
        ensure!(
            self.symbols.iter().all(|other| other.name != *name),
            Value,
            "two different sizes are called '{name}'"
        );
        let fits = 0 <= *min && (*min..=max.unwrap_or(i64::MAX)).contains(&example);
        ensure!(fits, Value, "the example has {name} = {example}, which breaks {symbol}");
        let size = self.scope.declare(&symbol, example);
        self.symbols.push(symbol);
        Ok(size)
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Dim]) -> Result<Tensor> {
        ensure!(self.inputs.iter().all(|(other, _)| other != name), Value, "two inputs are called '{name}'");
        let solvable = shape.iter().all(|size| size.get().is_some() || size.as_linear().is_some());
        ensure!(
            solvable,
            Value,
            "each size of an input must be linear in one symbol, but '{name}' has {shape:?}"
        );
        let tensor = self.trace.input(dtype, shape)?;
        self.inputs.push((name.into(), self.trace.reference(&tensor)));
        Ok(tensor)
    }

    /// Shares a tensor with the program, whose runs will read it anew and write it back.
    pub fn state(&mut self, name: &str, tensor: &Tensor, role: Role) -> Result<()> {
        ensure!(tensor.device() == Device::Cpu, Runtime, "'{name}' is on {}, not on cpu", tensor.device());
        self.trace.state(tensor);
        self.state.push((
            State { name: name.into(), tensor: self.trace.reference(tensor), role },
            tensor.storage().id(),
        ));
        Ok(())
    }

    /// Lets runs fetch the elements that `tensor` has now.
    pub fn name(&mut self, name: &str, tensor: &Tensor) {
        if tensor.device() == Device::Cpu {
            self.names.insert(name.into(), self.trace.reference(tensor));
        }
    }

    pub fn finish(self, outputs: &[Tensor], signature: String) -> Result<Program> {
        let Recording { trace, scope, symbols, inputs, state, names } = self;
        ensure!(
            outputs.iter().all(|output| output.device() == Device::Cpu),
            Runtime,
            "every result must be on cpu"
        );
        let outputs = outputs.iter().map(|output| trace.reference(output)).collect();
        let (Traced { nodes, value_count, buffers, sizes }, conditions) = (trace.finish(), scope.finish());
        let last: HashMap<_, _> = buffers.iter().map(|buffer| (buffer.first, buffer.last)).collect();
        let inputs =
            inputs.into_iter().map(|(name, first)| Input { name, last: last[&first.value], first }).collect();
        let first: HashMap<_, _> = buffers.iter().map(|buffer| (buffer.storage.id(), buffer.first)).collect();
        let at_first = |(mut state, storage): (State, usize)| {
            state.tensor.value = first[&storage];
            state
        };
        let state: Vec<_> = state.into_iter().map(at_first).collect();
        let lasting: HashSet<_> = state.iter().map(|state| state.tensor.value).collect();
        let held = buffers.into_iter().filter(|buffer| buffer.outside).map(|buffer| Held {
            first: buffer.first,
            last: buffer.last,
            constant: !lasting.contains(&buffer.first),
            storage: Some(buffer.storage),
        });
        let (held, cache) = (held.collect(), Default::default());
        let program = Program {
            nodes,
            value_count,
            inputs,
            held,
            state,
            outputs,
            symbols,
            conditions,
            sizes,
            names,
            signature,
            cache,
        };
        // This fails for state that the recording itself made.
        program.state_tensors()?;
        Ok(program)
    }
}
