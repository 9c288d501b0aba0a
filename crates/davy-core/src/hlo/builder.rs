//! Names values, and keeps the lines of one function.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::ops::Range;

use super::checks::Status;
use super::{Arrays, Checks};
use crate::{DType, Dim, Result, Scalar, Shape};

#[derive(Clone, PartialEq)]
pub(super) struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

/// What shortcuts need to know of how a value was made.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Other,
    Constant(Scalar),
    Reshaped(usize),
    /// Converted without loss.
    Widened(usize),
}

pub(super) struct Line {
    text: String,
    /// A line that makes nothing is there for its effect.
    makes: Range<usize>,
    reads: Vec<usize>,
}

/// The text of a nested block, and the values that it reads.
pub(super) struct Block(String, Vec<usize>);

#[derive(Default)]
pub(super) struct State {
    values: Vec<(Type, Origin)>,
    arguments: Vec<String>,
    /// These come first, so that every nested block can see them.
    pub size_lines: Vec<Line>,
    pub lines: Vec<Line>,
    pub sizes: HashMap<String, usize>,
    pub status: Status,
}

/// What a GPU may do for speed. A module that takes none of them runs on any device.
#[derive(Clone, Copy, Default)]
pub struct Liberties {
    /// Whether these may round their float32 operands to TF32.
    pub tf32_products: bool,
    pub tf32_convolutions: bool,
    /// Whether sums may be taken in an order that changes from run to run. The runtime sees to this.
    pub unordered_sums: bool,
}

/// One function under construction.
pub struct Builder {
    pub(super) state: RefCell<State>,
    pub(super) liberties: Liberties,
}

/// A value of a [`Builder`]'s function.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub builder: &'a Builder,
    pub(super) id: usize,
}

pub(super) fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::UInt8 => "ui8",
        DType::Int8 => "i8",
        DType::Int16 => "i16",
        DType::Int32 => "i32",
        DType::Int64 => "i64",
        DType::Float16 => "f16",
        DType::BFloat16 => "bf16",
        DType::Float32 => "f32",
        DType::Float64 => "f64",
        DType::Complex64 => "complex<f32>",
        _ => "complex<f64>",
    }
}

impl Type {
    pub fn new(dtype: DType, shape: &[Dim]) -> Type {
        Type { dtype, shape: shape.into() }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        for size in &self.shape {
            match size.get() {
                Some(size) => write!(f, "{size}x")?,
                None => f.write_str("?x")?,
            }
        }
        write!(f, "{}>", element(self.dtype))
    }
}

pub(super) fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut text = String::new();
    for item in items {
        _ = write!(text, "{}{item}", if text.is_empty() { "" } else { ", " });
    }
    text
}

/// An attribute that holds integers.
pub(super) fn integers(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    match list(items) {
        text if text.is_empty() => "array<i64>".into(),
        text => format!("array<i64: {text}>"),
    }
}

/// Any text as a string literal.
pub fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", String::from_iter(text.bytes().map(escape)))
}

fn names(arrays: &[Array]) -> String {
    list(arrays.iter().map(|array| format!("%{}", array.id)))
}

fn types(arrays: &[Array]) -> String {
    list(arrays.iter().map(|array| array.form()))
}

fn with_attributes(text: String, attributes: &str) -> String {
    if attributes.is_empty() { text } else { format!("{text} {{{attributes}}}") }
}

impl Builder {
    pub fn new(liberties: Liberties) -> Builder {
        Builder { state: RefCell::default(), liberties }
    }

    fn value(&self, form: Type) -> Array<'_> {
        let values = &mut self.state.borrow_mut().values;
        values.push((form, Origin::Other));
        Array { builder: self, id: values.len() - 1 }
    }

    pub fn argument(&self, dtype: DType, shape: &[Dim], attributes: &str) -> Array<'_> {
        let array = self.value(Type::new(dtype, shape));
        let text = with_attributes(format!("%{}: {}", array.id, array.form()), attributes);
        self.state.borrow_mut().arguments.push(text);
        array
    }

    /// Adds a line, whose `text` follows the names of its results.
    pub(super) fn line(&self, text: &str, reads: Vec<usize>, results: Vec<Type>) -> Arrays<'_> {
        let results = Vec::from_iter(results.into_iter().map(|form| self.value(form)));
        let makes = results.first().map_or(0..0, |first| first.id..first.id + results.len());
        let text = if results.is_empty() { text.into() } else { format!("{} = {text}", names(&results)) };
        self.state.borrow_mut().lines.push(Line { text, makes, reads });
        results
    }

    /// Adds an op in MLIR's generic form. A name without a dialect is StableHLO's.
    pub(super) fn emit(
        &self,
        name: &str,
        operands: &[Array],
        attributes: &str,
        blocks: Vec<Block>,
        results: Vec<Type>,
    ) -> Arrays<'_> {
        let dialect = if name.contains('.') { "" } else { "stablehlo." };
        let mut text = format!("\"{dialect}{name}\"({})", names(operands));
        if !blocks.is_empty() {
            _ = write!(text, " ({})", list(blocks.iter().map(|block| &block.0)));
        }
        text = with_attributes(text, attributes);
        _ = write!(text, " : ({}) -> ({})", types(operands), list(&results));
        let reads = operands.iter().map(|array| array.id).chain(blocks.into_iter().flat_map(|block| block.1));
        self.line(&text, reads.collect(), results)
    }

    pub(super) fn op(&self, name: &str, operands: &[Array], attributes: &str, result: Type) -> Array<'_> {
        self.emit(name, operands, attributes, Vec::new(), vec![result])[0]
    }

    pub(super) fn block<'a>(&'a self, forms: Vec<Type>, body: &dyn Fn(&[Array<'a>]) -> Arrays<'a>) -> Block {
        let outer = std::mem::take(&mut self.state.borrow_mut().lines);
        let parameters = Vec::from_iter(forms.into_iter().map(|form| self.value(form)));
        let results = body(&parameters);
        self.emit("return", &results, "", Vec::new(), Vec::new());
        let lines = std::mem::replace(&mut self.state.borrow_mut().lines, outer);
        let header = list(parameters.iter().map(|array| format!("%{}: {}", array.id, array.form())));
        let (mut text, mut reads) = (format!("{{\n    ^bb0({header}):\n"), Vec::new());
        for line in lines {
            _ = writeln!(text, "      {}", line.text.replace('\n', "\n  "));
            reads.extend(line.reads);
        }
        Block(text + "    }", reads)
    }

    /// A number with no dimensions.
    pub fn constant(&self, dtype: DType, value: impl Into<Scalar>) -> Array<'_> {
        let value = value.into().rounded(dtype);
        let literal = match value {
            Scalar::Bool(value) => value.to_string(),
            Scalar::Int(value) => value.to_string(),
            Scalar::Float(value) if value.is_finite() => {
                let text =
                    if dtype.size() == 8 { format!("{value:e}") } else { format!("{:e}", value as f32) };
                if text.contains('.') { text } else { text.replace('e', ".0e") }
            }
            _ => davy_kernels::with_element!(dtype, T => hexadecimal(bytemuck::bytes_of(&value.to::<T>()))),
        };
        self.literal(Type::new(dtype, &[]), &literal).made(Origin::Constant(value))
    }

    /// A constant from its elements' bytes in row-major order.
    pub fn table(&self, dtype: DType, shape: &[Dim], bytes: &[u8]) -> Array<'_> {
        match dtype {
            _ if bytes.is_empty() => self.full(dtype, shape, 0),
            DType::Bool => self.table(DType::UInt8, shape, bytes).to(dtype),
            _ => self.literal(Type::new(dtype, shape), &hexadecimal(bytes)),
        }
    }

    fn literal(&self, form: Type, literal: &str) -> Array<'_> {
        self.line(&format!("stablehlo.constant dense<{literal}> : {form}"), Vec::new(), vec![form])[0]
    }

    pub fn full(&self, dtype: DType, shape: &[Dim], value: impl Into<Scalar>) -> Array<'_> {
        self.constant(dtype, value).broadcast(shape)
    }

    /// The function `@main`, less the lines that nothing needs. Each result comes with its attributes.
    pub fn finish(&self, results: &[(Array, String)]) -> (String, Checks) {
        let arrays = Vec::from_iter(results.iter().map(|result| result.0));
        let forms = list(results.iter().map(|(array, own)| with_attributes(array.form().to_string(), own)));
        self.emit("func.return", &arrays, "", Vec::new(), Vec::new());
        let State { values, arguments, size_lines, lines, status, .. } = self.state.take();
        let (mut live, mut kept) = (vec![false; values.len()], Vec::new());
        for line in size_lines.into_iter().chain(lines).rev() {
            if line.makes.is_empty() || live[line.makes].contains(&true) {
                line.reads.iter().for_each(|&value| live[value] = true);
                kept.push(line.text);
            }
        }
        let mut text = format!("  func.func @main({}) -> ({forms}) {{\n", list(arguments));
        kept.into_iter().rev().for_each(|line| _ = writeln!(text, "    {line}"));
        (text + "  }\n", status.checks)
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len() + 4) + "\"0x";
    let digit = |nibble: u8| char::from(b"0123456789ABCDEF"[usize::from(nibble)]);
    bytes.iter().for_each(|byte| text.extend([digit(byte >> 4), digit(byte & 15)]));
    text + "\""
}

impl<'a> Array<'a> {
    pub(super) fn form(self) -> Type {
        self.builder.state.borrow().values[self.id].0.clone()
    }

    pub(super) fn origin(self) -> Origin {
        self.builder.state.borrow().values[self.id].1
    }

    pub(super) fn made(self, origin: Origin) -> Self {
        self.builder.state.borrow_mut().values[self.id].1 = origin;
        self
    }

    pub fn dtype(self) -> DType {
        self.builder.state.borrow().values[self.id].0.dtype
    }

    pub fn shape(self) -> Shape {
        self.form().shape
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    pub fn size(self, dim: usize) -> Dim {
        self.shape()[dim].clone()
    }

    pub fn numel(self) -> Dim {
        Dim::product(&self.shape())
    }

    /// The result of a form with one output.
    pub fn only(self) -> Result<Arrays<'a>> {
        Ok(vec![self])
    }
}
