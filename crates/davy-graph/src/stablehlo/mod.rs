//! Recorded nodes as a StableHLO module, for a device that keeps flat buffers.

mod memory;
mod translate;

use davy_core::graph::Node;
use davy_core::hlo::{Builder, Checks, Liberties};
use davy_core::prelude::*;

pub(crate) use self::translate::Translation;
use crate::passes::describe_op;

/// A device array: all the elements of a storage, as a vector.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub value: usize,
    pub dtype: DType,
    pub elements: usize,
}

/// Nodes whose sizes are static.
pub struct Region<'a> {
    pub nodes: &'a [Node],
    /// The node and the number of each input whose offset is a word, after those of all nodes.
    pub moving: &'a [(usize, usize)],
    /// What the nodes read but do not make.
    pub arguments: &'a [Buffer],
    pub results: &'a [usize],
    /// The index of each argument whose memory a result may take, and the index of that result.
    pub donated: &'a [(usize, usize)],
    pub liberties: Liberties,
}

/// `@main` takes the arguments, and then the [`words`] of all nodes if there are any. It gives the results,
/// and then a status if it is fallible. After a failed check, no result is written in place any more.
pub struct Module {
    pub text: String,
    pub results: Vec<Buffer>,
    pub words: usize,
    checks: Checks,
    /// The node that each check belongs to.
    owners: Vec<usize>,
}

impl Module {
    pub fn is_fallible(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The first node that failed, and its error.
    pub fn failure(&self, status: &[i64]) -> Option<(usize, Error)> {
        self.checks.failure(status).map(|error| (self.owners[status[0] as usize - 1], error))
    }
}

fn numbers_of(op: &dyn Primitive) -> Vec<Scalar> {
    let mut numbers = Vec::new();
    op.without_numbers(&mut numbers);
    numbers
}

/// Appends the op's changing numbers, and if it is random what `seed` gives, which must differ from node to node.
pub fn words(op: &dyn Primitive, seed: &mut dyn FnMut() -> [u64; 2], into: &mut Vec<i64>) {
    let bits = |value: f64| value.to_bits().cast_signed();
    for number in numbers_of(op) {
        match number {
            Scalar::Float(value) => into.push(bits(value)),
            Scalar::Complex(value) => into.extend([value.re, value.im].map(bits)),
            whole => into.push(whole.to()),
        }
    }
    if op.is_random() {
        into.extend(seed().map(u64::cast_signed));
    }
}

/// The type in which a number reaches a form.
fn widest(number: Scalar) -> DType {
    match number {
        Scalar::Float(_) => DType::Float64,
        Scalar::Complex(_) => DType::Complex128,
        _ => DType::Int64,
    }
}

/// Appends all of the op that its form depends on, and so none of its [`words`].
pub fn fingerprint(op: &dyn Primitive, into: &mut Vec<u8>) {
    let mut numbers = Vec::new();
    describe_op(op.without_numbers(&mut numbers).as_deref().unwrap_or(op), into);
    into.extend(numbers.into_iter().map(|number| widest(number) as u8).chain([op.is_fallible().into()]));
}

/// Whether [`lower`] takes this node.
pub fn can_lower(node: &Node) -> bool {
    let builder = Builder::new(Liberties::default());
    let inputs = node.inputs.iter().map(|input| builder.argument(input.dtype, &input.placement.shape, ""));
    let seed = vec![builder.constant(DType::Int64, 0); 2];
    translate::outputs(node, inputs.collect(), constants(&builder, node), seed, &builder).is_ok()
}

/// A node's changing numbers, at their present values.
pub(crate) fn constants<'a>(builder: &'a Builder, node: &Node) -> Arrays<'a> {
    numbers_of(&*node.op).into_iter().map(|number| builder.constant(widest(number), number)).collect()
}

pub fn lower(region: &Region) -> Result<Module> {
    let builder = Builder::new(region.liberties);
    let mut translation = Translation::new(&builder, region.nodes, region.results);
    for (index, &Buffer { value, dtype, elements }) in region.arguments.iter().enumerate() {
        let taker = region.donated.iter().find(|pair| pair.0 == index);
        let alias = taker.map_or(String::new(), |(_, result)| format!("tf.aliasing_output = {result} : i32"));
        translation.memory.supply(value, builder.argument(dtype, shape![elements], &alias));
    }
    let mut all = Vec::new();
    region.nodes.iter().for_each(|node| words(&*node.op, &mut || [0; 2], &mut all));
    let count = all.len() + region.moving.len();
    let vector = (count > 0).then(|| builder.argument(DType::Int64, shape![count], ""));
    let offsets = vector.iter().flat_map(|vector| (all.len()..count).map(|at| vector.select(0, at)));
    translation.offsets = region.moving.iter().copied().zip(offsets).collect();
    let mut unread = 0..all.len();
    let mut next =
        || vector.zip(unread.next()).map(|(vector, at)| vector.select(0, at)).expect("all are counted");
    for (index, node) in region.nodes.iter().enumerate() {
        let number = |number: Scalar| match widest(number) {
            DType::Complex128 => next().bits_as(DType::Float64).complex(next().bits_as(DType::Float64)),
            dtype => next().bits_as(dtype),
        };
        let numbers = numbers_of(&*node.op).into_iter().map(number).collect();
        let seed = if node.op.is_random() { vec![next(), next()] } else { Vec::new() };
        translation.add(index, node, numbers, seed)?;
    }
    let (mut arrays, mut results) = (Vec::new(), Vec::new());
    for &value in region.results {
        let flat = translation.memory.flat(value)?;
        results.push(Buffer { value, dtype: flat.dtype(), elements: flat.numel().known()? as usize });
        arrays.push((flat, String::new()));
    }
    arrays.extend(builder.status().map(|status| (status, String::new())));
    let (function, checks) = builder.finish(&arrays);
    let text = format!("module @davy {{\n{function}}}\n");
    Ok(Module { text, results, words: count, checks, owners: translation.owners })
}
