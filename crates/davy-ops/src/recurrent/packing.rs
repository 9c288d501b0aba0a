//! The order of the sequences in a packed batch.

use std::cmp::Reverse;

use davy_core::kernels::memory::Scratch;
use davy_core::prelude::*;

/// Checks lengths, and gives their positions from the longest down.
#[derive(Serialize, Deserialize)]
pub struct LongestFirst {
    pub steps: Dim,
    /// Whether they must be in that order already.
    pub enforce_sorted: bool,
}

/// Leaves equal lengths in the order that PyTorch's unstable sort does, since that order decides which
/// sequence gets which dropout mask. That sort splits runs of more than 16 around a median of three, and
/// finishes with a stable pass. Each entry is a length and a position.
fn split_runs(mut run: &mut [[i64; 2]], depth: u32) {
    for depth in (0..depth).rev() {
        if run.len() <= 16 {
            return;
        }
        let (first, middle, last) = (1, run.len() / 2, run.len() - 1);
        let longer = |a: usize, b: usize| run[a][0] > run[b][0];
        let median = match (longer(first, middle), longer(middle, last), longer(first, last)) {
            (true, true, _) | (false, false, false) => middle,
            (true, false, true) | (false, true, false) => last,
            _ => first,
        };
        run.swap(0, median);
        let (pivot, mut low, mut high) = (run[0][0], 1, run.len());
        loop {
            low += run[low..].iter().take_while(|entry| entry[0] > pivot).count();
            high -= 1 + run[..high].iter().rev().take_while(|entry| entry[0] < pivot).count();
            if low >= high {
                break;
            }
            run.swap(low, high);
            low += 1;
        }
        let (front, back) = run.split_at_mut(low);
        split_runs(back, depth);
        run = front;
    }
}

#[typetag::serde(name = "pack_order")]
impl Primitive for LongestFirst {
    fn name(&self) -> &'static str {
        "pack_padded_sequence"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let fits = matches!(inputs, [lengths] if lengths.dim() == 1 && lengths.dtype() == DType::Int64);
        ensure!(fits, Runtime, "the lengths must be one vector of int64, not {inputs:?}");
        Spec::like(inputs[0]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (lengths, steps) = (inputs[0].dense::<i64>()?, self.steps.known()?);
        let (mut entries, mut before) = (Scratch::<[i64; 2]>::new(lengths.len())?, steps);
        for ((entry, &length), index) in entries.iter_mut().zip(lengths.iter()).zip(0..) {
            ensure!(
                (1..=steps).contains(&length),
                Runtime,
                "each length must be from 1 to the input's {steps} steps, but that of sequence {index} is {length}"
            );
            if self.enforce_sorted && length > before {
                let error = error!(
                    Runtime,
                    "the lengths must be sorted longest first, but {length} follows {before}"
                );
                return Err(error.hint("enforce_sorted=False sorts them"));
            }
            (*entry, before) = ([length, index], length);
        }
        if !self.enforce_sorted {
            split_runs(&mut entries, 2 * lengths.len().max(1).ilog2());
            entries.sort_by_key(|&[length, _]| Reverse(length));
        }
        outputs[0]
            .overwrite::<i64>()?
            .iter_mut()
            .zip(entries.iter())
            .for_each(|(out, entry)| *out = entry[1]);
        Ok(())
    }
}
