//! Finds the batch among a program's inputs, and cuts it into shares.

use std::ops::Range;

use davy_core::graph::Ref;
use davy_core::prelude::*;
use davy_ops::Ragged;

use super::Program;

const BATCH: &str = "batch";

/// Which inputs replicas share out. All go by their positions.
#[derive(Default)]
pub(super) struct Split {
    /// The symbol that counts an input's rows or sequences: the one called `batch`, or else the only one.
    pub batch: Option<Dim>,
    dense: Vec<usize>,
    /// The values of each, then its levels of offsets.
    ragged: Vec<Vec<usize>>,
    /// The sizes that differ between shares, and that add up to those of the whole batch.
    pub counts: Vec<Dim>,
}

impl Split {
    fn new(program: &Program) -> Split {
        let leading = |input: usize| program.inputs[input].first.placement.shape.first().cloned();
        let sequences = |level: usize| leading(level).map(|size| size - 1);
        // Inputs are the parts of a ragged tensor if the program checks them as such.
        let position = |part: &Ref| {
            let mut inputs = program.inputs.iter().map(|input| &input.first);
            inputs
                .position(|whole| whole.value == part.value && whole.placement.shape == part.placement.shape)
        };
        let checks =
            program.nodes.iter().filter(|node| node.op.name() == Ragged::CHECK && node.inputs.len() > 1);
        let mut ragged: Vec<Vec<_>> =
            checks.filter_map(|node| node.inputs.iter().map(position).collect()).collect();

        let group = |input: usize| ragged.iter().find(|parts| parts.contains(&input));
        let count = |input: usize| group(input).map_or_else(|| leading(input), |parts| sequences(parts[1]));
        let all = 0..program.inputs.len();
        let leads = all.clone().filter_map(count).filter(|size| matches!(size.as_linear(), Some((_, 1, 0))));
        let (leads, named) = (Vec::from_iter(leads), Dim::symbol(BATCH));
        let batch = match program.symbols.iter().any(|symbol| &*symbol.name == BATCH) {
            true => Some(named).filter(|named| leads.contains(named)),
            false => leads.first().filter(|&first| leads.iter().all(|lead| lead == first)).cloned(),
        };
        if batch.is_none() {
            return Split::default();
        }
        let dense = all.filter(|&input| group(input).is_none() && leading(input) == batch).collect();
        ragged.retain(|parts| sequences(parts[1]) == batch);
        let rows = ragged.iter().filter_map(|parts| leading(parts[0]));
        let inner = ragged.iter().flat_map(|parts| &parts[2..]).filter_map(|&level| sequences(level));
        let counts = batch.iter().cloned().chain(rows).chain(inner).collect();
        Split { batch, dense, ragged, counts }
    }

    /// The inputs of each share of the batch.
    pub fn cut(&self, whole: &[Tensor], shares: &[Range<usize>]) -> Result<Vec<Vec<Tensor>>> {
        let mut cuts = vec![whole.to_vec(); shares.len()];
        for &input in &self.dense {
            for (cut, share) in cuts.iter_mut().zip(shares) {
                cut[input] = whole[input].narrow(0, share.start, share.len())?;
            }
        }
        for parts in &self.ragged {
            let offsets = Vec::from_iter(parts[1..].iter().map(|&level| whole[level].clone()));
            let batch = Ragged::new(&whole[parts[0]], &offsets)?;
            for (cut, share) in cuts.iter_mut().zip(shares) {
                let own = batch.narrow(share.start, share.len())?;
                let tensors = [own.values()].into_iter().chain(own.offsets());
                parts.iter().zip(tensors).for_each(|(&input, tensor)| cut[input] = tensor.clone());
            }
        }
        Ok(cuts)
    }
}

impl Program {
    pub(super) fn split(&self) -> &Split {
        self.cache.split.get_or_init(|| Split::new(self))
    }
}
