//! Checks that a program from a file is one that a recording could have made.

use std::collections::{HashMap, HashSet};

use davy_core::dim::{Bindings, Condition, Symbol};
use davy_core::graph::{Node, Ref};
use davy_core::substitute::{self, substitute};
use davy_core::{Dim, Geometry, Result, bail, ensure, error};

use crate::program::Program;

/// How many values of each symbol are tried, in search of sizes that keep the conditions.
const TRIALS: i64 = 130;

struct Buffer {
    /// `None` if the sample does not give it.
    bytes: Option<usize>,
    latest: usize,
}

/// What a walk through the program has met so far.
struct Walk<'a> {
    /// Values for as many symbols as the search could find.
    sample: Bindings,
    symbols: HashSet<&'a str>,
    buffers: Vec<Buffer>,
    /// The index of each value's buffer.
    values: Vec<Option<usize>>,
}

fn symbols_of(condition: &Condition) -> impl Iterator<Item = &str> {
    condition.sides().into_iter().flat_map(Dim::symbols)
}

/// Bytes from the start of the buffer to the end of the last element; `None` if a size is symbolic.
fn reach(reference: &Ref) -> Option<usize> {
    let layout = reference.placement.static_layout()?;
    let elements = if layout.numel() == 0 { 0 } else { layout.offset().saturating_add(layout.extent()) };
    Some(elements.saturating_mul(reference.dtype.size()))
}

impl<'a> Walk<'a> {
    fn declare(&mut self, symbol: &'a str) -> Result<()> {
        ensure!(self.symbols.insert(symbol), Value, "the size '{symbol}' is declared twice");
        Ok(())
    }

    fn declared(&self, symbol: &str) -> Result<()> {
        ensure!(self.symbols.contains(symbol), Value, "the size '{symbol}' is used, but not declared before");
        Ok(())
    }

    /// Checks that the symbols are declared, and says whether the sample has them all.
    fn is_sampled<'s>(&self, symbols: impl IntoIterator<Item = &'s str>) -> Result<bool> {
        symbols.into_iter().try_fold(true, |so_far, symbol| {
            self.declared(symbol).map(|()| so_far && self.sample.contains_key(symbol))
        })
    }

    /// The reference at the sample's sizes, if that has them all. Giving values to only some symbols would
    /// take algebra, whose time a file could make endless.
    fn sampled(&self, reference: &Ref) -> Result<Ref> {
        let Geometry { shape, strides, offset } = &*reference.placement;
        if !self.is_sampled(shape.iter().chain(strides).chain([offset]).flat_map(Dim::symbols))? {
            return Ok(reference.clone());
        }
        Ok(Ref { placement: reference.placement.substitute(&self.sample)?, ..*reference })
    }

    fn buffer_of(&self, value: usize) -> Result<usize> {
        self.values
            .get(value)
            .copied()
            .flatten()
            .ok_or_else(|| error!(Value, "value {value} is used, but not made before"))
    }

    fn define(&mut self, value: usize, buffer: usize) -> Result<()> {
        match self.values.get_mut(value) {
            Some(slot @ None) => *slot = Some(buffer),
            Some(_) => bail!(Value, "value {value} is made twice"),
            None => bail!(Value, "value {value} is beyond the count of {}", self.values.len()),
        }
        self.buffers[buffer].latest = value;
        Ok(())
    }

    fn new_buffer(&mut self, value: usize, bytes: Option<usize>) -> Result<()> {
        self.buffers.push(Buffer { bytes, latest: value });
        self.define(value, self.buffers.len() - 1)
    }

    /// Checks a reference to any version of a buffer, and gives it the sample's sizes.
    fn view(&self, reference: &Ref) -> Result<Ref> {
        let (value, sampled) = (reference.value, self.sampled(reference)?);
        if let (Some(end), Some(bytes)) = (reach(&sampled), self.buffers[self.buffer_of(value)?].bytes) {
            ensure!(end <= bytes, Value, "a view reaches byte {end} of value {value}, which has {bytes}");
        }
        Ok(sampled)
    }

    /// As `view`, for the version that the buffer has at this point.
    fn read(&self, reference: &Ref) -> Result<Ref> {
        self.ends_as(reference.value, reference.value)?;
        self.view(reference)
    }

    fn ends_as(&self, first: usize, last: usize) -> Result<()> {
        let latest = self.buffers[self.buffer_of(first)?].latest;
        ensure!(latest == last, Value, "the latest version of value {first} is {latest}, not {last}");
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let inputs = node.inputs.iter().map(|input| self.read(input)).collect::<Result<Vec<_>>>()?;
        let outputs = node.outputs.iter().map(|output| self.sampled(output)).collect::<Result<Vec<_>>>()?;
        ensure!(!outputs.is_empty() || node.op.is_fallible(), Value, "the node has no outputs");
        for (index, output) in outputs.iter().enumerate() {
            match inputs.get(index) {
                _ if !node.updates => self.new_buffer(output.value, reach(output))?,
                Some(target) => self.define(output.value, self.buffer_of(target.value)?)?,
                None => bail!(Value, "the node writes more tensors than it has inputs"),
            }
        }
        let symbols = substitute::symbols_of(&*node.op);
        let is_sampled = self.is_sampled(symbols.iter().map(String::as_str))?;
        if is_sampled && inputs.iter().chain(&outputs).all(|each| reach(each).is_some()) {
            let op = if symbols.is_empty() { node.op.clone() } else { substitute(&*node.op, &self.sample)? };
            Node { op, inputs, outputs, origin: None, ..*node }.check()?;
        }
        Ok(())
    }
}

impl Program {
    /// Sizes at which the nodes can be checked. Each symbol in turn takes the first value that keeps the
    /// conditions. Those near the least come last, since many wrong shapes are right at 0 and 1.
    fn sample(&self) -> Bindings {
        let from_data = self.sizes.iter().map(|size| (&size.symbol, 0, None));
        let given = self.symbols.iter().map(|Symbol { name, min, max }| (name, *min, *max));
        let ranges = Vec::from_iter(given.chain(from_data));
        let order: HashMap<_, _> = ranges.iter().map(|(name, ..)| &name[..]).zip(0..).collect();
        let mut decided_by = HashMap::<usize, Vec<_>>::new();
        for condition in &self.conditions {
            let last = symbols_of(condition).filter_map(|symbol| order.get(symbol)).max();
            last.iter().for_each(|&&last| decided_by.entry(last).or_default().push(condition));
        }
        let mut sample = Bindings::new();
        for (index, &(name, min, max)) in ranges.iter().enumerate() {
            let keeps_all = |&value: &i64| {
                let value_of =
                    |symbol: &str| if symbol == name { Some(value) } else { sample.get(symbol).copied() };
                let mut conditions = decided_by.get(&index).into_iter().flatten();
                max.is_none_or(|max| value <= max)
                    && conditions.all(|condition| condition.holds_for(&value_of) == Some(true))
            };
            let found =
                (5..TRIALS).chain((0..5).rev()).filter_map(|step| min.checked_add(step)).find(keeps_all);
            sample.extend(found.map(|value| (name.clone(), value)));
        }
        sample
    }

    /// Shape rules are asked at one sample of sizes here, and again for the sizes of each run.
    pub(super) fn validate(&self) -> Result<()> {
        let made = self.inputs.len()
            + self.held.len()
            + self.nodes.iter().map(|node| node.outputs.len()).sum::<usize>();
        ensure!(self.value_count == made, Value, "it counts {} values, but makes {made}", self.value_count);
        let mut walk = Walk {
            sample: self.sample(),
            symbols: HashSet::new(),
            buffers: Vec::new(),
            values: vec![None; made],
        };
        self.check_sources(&mut walk)?;

        let mut sizes = self.sizes.iter().peekable();
        for index in 0..=self.nodes.len() {
            while let Some(size) = sizes.next_if(|size| size.after == index) {
                let source = walk.read(&size.source)?;
                let one = source.dtype.is_integer()
                    && source.placement.static_layout().is_none_or(|layout| layout.numel() == 1);
                ensure!(one, Value, "the size '{}' is not read from one integer", size.symbol);
                walk.declare(&size.symbol)?;
            }
            if let Some(node) = self.nodes.get(index) {
                walk.node(node)
                    .map_err(|error| error.in_op(node.op.name()).within(format!("node {index}")))?;
            }
        }
        ensure!(sizes.next().is_none(), Value, "the sizes that come from data are out of order");

        self.conditions.iter().flat_map(symbols_of).try_for_each(|symbol| walk.declared(symbol))?;
        self.outputs.iter().chain(self.names.values()).try_for_each(|result| walk.view(result).map(drop))?;
        self.inputs.iter().try_for_each(|input| walk.ends_as(input.first.value, input.last))?;
        self.held.iter().try_for_each(|held| walk.ends_as(held.first, held.last))
    }

    /// Checks what exists before the first node: symbols, inputs, held buffers and state.
    fn check_sources<'a>(&'a self, walk: &mut Walk<'a>) -> Result<()> {
        let sizes = self.inputs.iter().flat_map(|input| &input.first.placement.shape);
        let given: HashSet<_> = sizes.filter_map(Dim::as_linear).map(|(symbol, ..)| symbol).collect();
        for symbol in &self.symbols {
            ensure!(
                0 <= symbol.min && symbol.min <= symbol.max.unwrap_or(i64::MAX),
                Value,
                "no size has {symbol}"
            );
            ensure!(given.contains(&symbol.name[..]), Value, "no input gives the size '{}'", symbol.name);
            walk.declare(&symbol.name)?;
        }
        let mut names = HashSet::new();
        for input in &self.inputs {
            let (name, placement) = (&input.name, &input.first.placement);
            ensure!(names.insert(name), Value, "two inputs are called '{name}'");
            let linear =
                placement.shape.iter().all(|size| size.get().is_some() || size.as_linear().is_some());
            let whole = walk.sampled(&input.first)?;
            let packed = whole.placement.static_layout().is_none_or(|layout| layout.is_contiguous());
            ensure!(
                linear && packed && placement.offset == 0,
                Value,
                "the input '{name}' is not a whole, contiguous tensor"
            );
            walk.new_buffer(whole.value, reach(&whole))?;
        }
        for held in &self.held {
            walk.new_buffer(held.first, Some(held.storage()?.nbytes()))?;
        }
        let lasting: HashSet<_> =
            self.held.iter().filter(|held| !held.constant).map(|held| held.first).collect();
        for state in &self.state {
            let (name, tensor) = (&state.name, &state.tensor);
            ensure!(
                lasting.contains(&tensor.value) && reach(tensor).is_some(),
                Value,
                "the state '{name}' has no buffer"
            );
            walk.view(tensor)?;
        }
        Ok(())
    }
}
