//! A program as text, and as a Graphviz drawing.

use std::collections::HashMap;
use std::fmt::{self, Write};

use davy_core::graph::{Node, Ref};
use davy_core::{Dim, Geometry};
use serde::Deserialize;
use serde_json::Value;

use super::{Program, output_name};

fn typed(reference: &Ref) -> String {
    format!("{}{:?}", reference.dtype, reference.placement.shape)
}

/// An op's argument, from its written form.
fn argument(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Null => "_".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => match Dim::deserialize(value) {
            Ok(size) if !size.symbols().is_empty() => size.to_string(),
            _ => format!("[{}]", joined(items.iter().map(argument).collect())),
        },
        // A number is written with its kind.
        Value::Object(fields)
            if fields.len() == 1 && ["int", "float"].iter().any(|&kind| fields.contains_key(kind)) =>
        {
            fields.values().map(argument).collect()
        }
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                joined(fields.iter().map(|(name, value)| format!("{name}: {}", argument(value))).collect())
            )
        }
        other => other.to_string(),
    }
}

/// An op's arguments other than tensors, less those that say nothing new.
fn settings(node: &Node) -> String {
    let says_nothing = |value: &Value| match value {
        Value::Array(items) => items.iter().all(Value::is_null),
        Value::String(text) => {
            text == node.op.name()
                || node.outputs.iter().any(|output| output.dtype.name().eq_ignore_ascii_case(text))
        }
        other => other.is_null(),
    };
    let written = serde_json::to_value(&*node.op).unwrap_or_default();
    match written.as_object().and_then(|tagged| tagged.values().next()).cloned().unwrap_or_default() {
        Value::Object(mut fields) => {
            fields.retain(|name, value| !["output", "device"].contains(&&name[..]) && !says_nothing(value));
            // A set of dimensions is written as bits.
            if let Some(dims) = fields.get_mut("dims")
                && let Some(bits) = dims.as_u64()
            {
                *dims = (0..64).filter(|dim| bits >> dim & 1 == 1).collect();
            }
            if fields.is_empty() { String::new() } else { format!(" {}", argument(&fields.into())) }
        }
        other if says_nothing(&other) => String::new(),
        other => format!(" {{{}}}", argument(&other)),
    }
}

/// What each value is called, and how its maker saw it.
struct Labels<'a>(HashMap<usize, (String, Option<&'a Ref>)>);

impl<'a> Labels<'a> {
    fn new(program: &'a Program) -> Labels<'a> {
        let mut labels = HashMap::new();
        labels
            .extend(program.held.iter().map(|held| (held.first, (format!("constant_{}", held.first), None))));
        let state = program.state.iter().rev().map(|state| (&state.name, &state.tensor));
        for (name, whole) in state.chain(program.inputs.iter().map(|input| (&input.name, &input.first))) {
            labels.insert(whole.value, (name.clone(), Some(whole)));
        }
        for node in &program.nodes {
            for (index, output) in node.outputs.iter().enumerate() {
                let old = node.inputs.get(index).filter(|_| node.updates);
                let whole = old.map_or(Some(output), |old| labels.get(&old.value)?.1);
                labels.insert(output.value, (output_name(node, output), whole));
            }
        }
        Labels(labels)
    }

    fn name(&self, value: usize) -> &str {
        self.0.get(&value).map_or("?", |(name, _)| name)
    }

    /// Nothing if it shows the value as it was made.
    fn view(&self, reference: &Ref) -> String {
        let whole = self.0.get(&reference.value).and_then(|(_, whole)| *whole);
        if whole.is_some_and(|whole| whole.looks_like(reference)) {
            return String::new();
        }
        let Geometry { strides, offset, .. } = &*reference.placement;
        let strides =
            if reference.placement.is_contiguous() { String::new() } else { format!(" by {strides:?}") };
        let offset = if *offset == 0 { String::new() } else { format!(" from {offset}") };
        format!("<{}{strides}{offset}>", typed(reference))
    }

    fn list(&self, references: &[Ref]) -> String {
        let show = |reference: &Ref| format!("{}{}", self.name(reference.value), self.view(reference));
        Vec::from_iter(references.iter().map(show)).join(", ")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = Labels::new(self);
        self.inputs
            .iter()
            .try_for_each(|input| writeln!(f, "input {}: {}", input.name, typed(&input.first)))?;
        self.state
            .iter()
            .try_for_each(|state| writeln!(f, "state {}: {}", state.name, typed(&state.tensor)))?;
        self.symbols.iter().try_for_each(|symbol| writeln!(f, "range {symbol}"))?;
        self.conditions.iter().try_for_each(|condition| writeln!(f, "check {condition}"))?;
        let mut sizes = self.sizes.iter().peekable();
        for index in 0..=self.nodes.len() {
            while let Some(size) = sizes.next_if(|size| size.after <= index) {
                writeln!(f, "size {} = {}", size.symbol, labels.list(std::slice::from_ref(&size.source)))?;
            }
            let Some(node) = self.nodes.get(index) else { break };
            let declare = |output: &Ref| format!("{}: {}", labels.name(output.value), typed(output));
            let outputs = Vec::from_iter(node.outputs.iter().map(declare)).join(", ");
            let (name, in_place) = (node.op.name(), if node.updates { "_" } else { "" });
            write!(f, "  {outputs} = {name}{in_place}({}){}", labels.list(&node.inputs), settings(node))?;
            node.origin.iter().try_for_each(|origin| write!(f, "  # {origin}"))?;
            writeln!(f)?;
        }
        for (first, last) in self.written_back() {
            writeln!(f, "write {} = {}", labels.name(first), labels.name(last))?;
        }
        write!(f, "return {}", labels.list(&self.outputs))
    }
}

/// A label in which nothing is read as an escape, an entity or the string's end.
fn quoted(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}

impl Program {
    fn written_back(&self) -> impl Iterator<Item = (usize, usize)> {
        let state =
            self.held.iter().filter(|held| held.is_written_back()).map(|held| (held.first, held.last));
        self.inputs
            .iter()
            .map(|input| (input.first.value, input.last))
            .filter(|(first, last)| first != last)
            .chain(state)
    }

    /// The graph in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let mut dot = String::new();
        self.write_dot(&mut dot).expect("a string takes any text");
        dot
    }

    fn write_dot(&self, dot: &mut String) -> fmt::Result {
        let labels = Labels::new(self);
        // A node goes by its first output.
        let mut makers = HashMap::new();
        for node in &self.nodes {
            makers.extend(node.outputs.iter().map(|output| (output.value, node.outputs[0].value)));
        }
        let maker = |value: usize| makers.get(&value).copied().unwrap_or(value);
        let caption = |value: usize| match labels.0.get(&value) {
            Some((name, Some(whole))) => format!("{name}: {}", typed(whole)),
            _ => labels.name(value).into(),
        };
        let edge = |dot: &mut String, from: &Ref, to: &str| {
            writeln!(dot, "  v{} -> {to} [label={}];", maker(from.value), quoted(&labels.view(from)))
        };
        writeln!(dot, "digraph program {{\n  node [shape=box];")?;
        for value in
            self.inputs.iter().map(|input| input.first.value).chain(self.held.iter().map(|held| held.first))
        {
            writeln!(dot, "  v{value} [shape=ellipse, label={}];", quoted(&caption(value)))?;
        }
        for node in self.nodes.iter().filter(|node| !node.outputs.is_empty()) {
            let id = format!("v{}", node.outputs[0].value);
            let label = Vec::from_iter(node.outputs.iter().map(|output| caption(output.value))).join("\n");
            writeln!(
                dot,
                "  {id} [label={}, tooltip={}];",
                quoted(&label),
                quoted(node.origin.as_deref().unwrap_or(""))
            )?;
            node.inputs.iter().try_for_each(|input| edge(dot, input, &id))?;
        }
        for (index, size) in self.sizes.iter().enumerate() {
            writeln!(dot, "  size{index} [shape=diamond, label={}];", quoted(&size.symbol))?;
            edge(dot, &size.source, &format!("size{index}"))?;
        }
        for (first, last) in self.written_back() {
            writeln!(dot, "  v{} -> v{first} [style=dashed, constraint=false];", maker(last))?;
        }
        for (index, output) in self.outputs.iter().enumerate() {
            writeln!(dot, "  output{index} [shape=ellipse, label=\"output {index}\"];")?;
            edge(dot, output, &format!("output{index}"))?;
        }
        writeln!(dot, "}}")
    }
}
