//! Neighbouring nodes that run as one executable: what they take and give, and the key of that executable.

use std::ops::Range;

use davy_core::graph::Ref;
use davy_core::hlo::Liberties;
use davy_core::{DType, Result};

use super::work::Work;
use crate::stablehlo::{self, Buffer, Module};

/// For each input of each node, the offset that an executable was made for. `None` if it has been seen
/// to move, as that of `data[i:i + 64]` does, and so is an argument.
pub type Offsets = Vec<Option<i64>>;

/// A slot that the region touches.
pub struct Touched {
    pub slot: usize,
    /// For one that is older than the region: the node that first reads it, and as which input.
    pub first_read: Option<(usize, usize)>,
    /// Its last version, if the region writes it.
    written: Option<usize>,
}

pub struct Region {
    pub range: Range<usize>,
    /// In the order in which the nodes meet them, which is the same whatever came before the region.
    touched: Vec<Touched>,
    /// The places among `touched` of those that it must give back.
    results: Vec<usize>,
    /// Equal only for nodes that are the same but for their changing numbers and their `offsets`.
    structure: Vec<u8>,
    /// Those of the nodes' inputs, in order.
    offsets: Vec<i64>,
}

fn describe(place: usize, Ref { dtype, placement, .. }: &Ref, bytes: &mut Vec<u8>) {
    bytes.extend((place as u32).to_le_bytes());
    bytes.extend([*dtype as u8, placement.shape.len() as u8]);
    for dim in placement.shape.iter().chain(&placement.strides) {
        bytes.extend(dim.get().unwrap_or(-1).to_le_bytes());
    }
}

impl Region {
    pub fn new(work: &Work, range: Range<usize>) -> Region {
        let mut places = std::collections::HashMap::new();
        let (mut touched, mut structure) = (Vec::new(), Vec::with_capacity(192 * range.len()));
        let mut offsets = Vec::new();
        for index in range.clone() {
            let node = &work.nodes[index];
            let counts = [node.inputs.len(), node.outputs.len(), usize::from(node.updates)];
            structure.extend(counts.map(|count| (count as u32).to_le_bytes()).as_flattened());
            for (at, reference) in node.inputs.iter().chain(&node.outputs).enumerate() {
                let (slot, is_input) = (work.slot(reference), at < node.inputs.len());
                let place = *places.entry(slot).or_insert_with(|| {
                    touched.push(Touched {
                        slot,
                        first_read: is_input.then_some((index, at)),
                        written: None,
                    });
                    touched.len() - 1
                });
                if !is_input {
                    touched[place].written = Some(reference.value);
                }
                describe(place, reference, &mut structure);
            }
            offsets.extend(node.inputs.iter().map(|input| input.placement.offset.get().unwrap_or(0)));
            stablehlo::fingerprint(&*node.op, &mut structure);
        }
        let is_result = |own: &Touched| own.written.is_some() && work.is_needed(own.slot, range.end);
        let results = (0..touched.len()).filter(|&place| is_result(&touched[place])).collect();
        Region { range, touched, results, structure, offsets }
    }

    pub fn fits(&self, known: &Offsets) -> bool {
        known.iter().zip(&self.offsets).all(|(known, own)| known.is_none_or(|known| known == *own))
    }

    /// Its own offsets, less those that were others in an `earlier` executable.
    pub fn fixed_offsets(&self, earlier: Option<&Offsets>) -> Offsets {
        let stays = |at: usize, own: i64| earlier.is_none_or(|earlier| earlier[at] == Some(own));
        self.offsets.iter().enumerate().map(|(at, &own)| stays(at, own).then_some(own)).collect()
    }

    /// Whether anything could tell that it has run.
    pub fn matters(&self, work: &Work) -> bool {
        !self.results.is_empty() || work.nodes[self.range.clone()].iter().any(|node| node.op.is_fallible())
    }

    /// The node that first reads each argument, and as which input.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, usize)> {
        self.touched.iter().filter_map(|touched| touched.first_read)
    }

    pub fn result_slots(&self) -> impl Iterator<Item = usize> {
        self.results.iter().map(|&place| self.touched[place].slot)
    }

    /// `forms` are the type and the length of each argument. It can be asked once.
    pub fn take_key(&mut self, forms: &[(DType, usize)], liberties: Liberties) -> Vec<u8> {
        let mut key = std::mem::take(&mut self.structure);
        let numbers = forms.iter().flat_map(|&(dtype, elements)| [dtype as usize, elements]);
        let numbers =
            numbers.chain(self.results.iter().copied()).chain([self.results.len(), self.range.len()]);
        numbers.for_each(|number| key.extend((number as u64).to_le_bytes()));
        let Liberties { tf32_products, tf32_convolutions, unordered_sums } = liberties;
        key.extend([tf32_products, tf32_convolutions, unordered_sums].map(u8::from));
        key
    }

    pub fn lower(
        &self,
        work: &Work,
        forms: &[(DType, usize)],
        fixed: &Offsets,
        liberties: Liberties,
    ) -> Result<Module> {
        let nodes = &work.nodes[self.range.clone()];
        let inputs = nodes
            .iter()
            .enumerate()
            .flat_map(|(at, node)| (0..node.inputs.len()).map(move |input| (at, input)));
        let moving: Vec<_> =
            inputs.zip(fixed).filter_map(|(input, fixed)| fixed.is_none().then_some(input)).collect();
        let buffer = |((node, input), &(dtype, elements)): ((usize, usize), _)| Buffer {
            value: work.nodes[node].inputs[input].value,
            dtype,
            elements,
        };
        let arguments: Vec<_> = self.arguments().zip(forms).map(buffer).collect();
        let results: Vec<_> = self.results.iter().filter_map(|&place| self.touched[place].written).collect();
        let older = (0..self.touched.len()).filter(|&place| self.touched[place].first_read.is_some());
        let donation = |(argument, place)| Some((argument, self.results.binary_search(&place).ok()?));
        let donated: Vec<_> = older.enumerate().filter_map(donation).collect();
        stablehlo::lower(&stablehlo::Region {
            nodes,
            moving: &moving,
            arguments: &arguments,
            results: &results,
            donated: &donated,
            liberties,
        })
    }

    /// The numbers that may change from run to run.
    pub fn words(&self, work: &Work, fixed: &Offsets) -> Vec<i64> {
        let mut words = Vec::new();
        for index in self.range.clone() {
            stablehlo::words(&*work.nodes[index].op, &mut || [work.occasions[index].seed, 0], &mut words);
        }
        words.extend(
            self.offsets.iter().zip(fixed).filter_map(|(&own, fixed)| fixed.is_none().then_some(own)),
        );
        words
    }
}
