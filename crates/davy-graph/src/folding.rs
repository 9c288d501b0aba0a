//! Folds a batch norm on running statistics into the weight and bias of the product before it.
//!
//! The folded weights hang on the storage of the weight that they come from, since a plan serves many
//! models and a model many plans. So there is one copy for all input sizes, and it goes with its model.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use davy_core::graph::{self, Node, Ref};
use davy_core::prelude::{ChannelMap, DType, Result, Tensor, View, ViewMut, with_real};
use davy_core::storage::Stamp;
use davy_core::{Geometry, Placement};
use davy_kernels::layout::Sizes;
use davy_kernels::math::Real;

use crate::layer::NeededAfter;
use crate::passes::{Facts, Task, describe, describe_op, fills_its_buffer, is_pure, sizes};

/// The most foldings of one storage, which several layers may share. Any more run unfolded.
const PER_STORAGE: usize = 8;
/// A step folds new weights at first sight until this many of those have not come again. From then on
/// it waits to see them twice, so weights that change on every call are not folded on every call.
const UNREPAID_FOLDS: usize = 4;

static FOLDS: AtomicUsize = AtomicUsize::new(0);
static HELD: AtomicUsize = AtomicUsize::new(0);

/// How many `folds` this process has computed, and how many of them it still holds.
pub fn counts() -> [(&'static str, usize); 2] {
    [("folds", FOLDS.load(Relaxed)), ("folds_held", HELD.load(Relaxed))]
}

pub struct Fold {
    pub norm: usize,
    /// The dimension of the weight that has the channels.
    axis: usize,
    /// How the folded weight and bias lie.
    folded: [Ref; 2],
    /// All that the result depends on, other than the bytes of the sources.
    recipe: Vec<u8>,
    unrepaid: AtomicUsize,
}

#[derive(Default)]
struct Foldings(Mutex<Vec<Folding>>);

struct Folding {
    recipe: Vec<u8>,
    stamps: Vec<Stamp>,
    state: State,
}

enum State {
    SeenOnce,
    /// `repaid` once it has served a second run.
    Folded {
        weights: Weights,
        repaid: bool,
    },
    /// Folding would turn infinities into NaNs, or finite results into either.
    NotFinite,
}

struct Weights([Tensor; 2]);

impl Drop for Weights {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

impl Fold {
    pub fn find(
        product: &Task,
        norm: &Task,
        nodes: &[Node],
        facts: &Facts,
        needed_after: &NeededAfter,
    ) -> Option<Fold> {
        let (node, result) = (&nodes[norm.node], &nodes[product.node].outputs[0]);
        let ([input, parameters @ ..], [output]) = (&norm.inputs[..], &node.outputs[..]) else { return None };
        let follows = node.op.maps_channels()
            && is_pure(&*node.op)
            && !node.updates
            && input.value == result.value
            && input.looks_like(result)
            && fills_its_buffer(output)
            && !needed_after(result.value, norm.node);
        // Narrower weights would lose digits to a second rounding.
        (follows && matches!(result.dtype, DType::Float32 | DType::Float64)).then_some(())?;

        let ranks: Sizes = product.inputs.iter().map(|input| input.placement.shape.len()).collect();
        let axis = nodes[product.node].op.weight_channels(&ranks)?;
        let [_, weight, bias @ ..] = &product.inputs[..] else { return None };
        let sources = || product.inputs[1..].iter().chain(parameters);
        let settled = |source: &Ref| {
            facts.outside.contains(&source.value) && !facts.overwritten.contains(&source.value)
        };
        let suits = sources().all(settled)
            && bias.iter().chain(parameters).all(|vector| Some(sizes(vector)) == sizes(result).get(1..2))
            && weight.placement.static_layout().is_some_and(|layout| layout.is_dense() && layout.numel() > 0);
        suits.then_some(())?;

        let mut recipe = vec![axis as u8, bias.len() as u8];
        describe_op(&*node.op, &mut recipe).then_some(())?;
        sources().for_each(|source| describe(&Ref { value: 0, ..source.clone() }, &mut recipe));
        let placements = [
            Placement::new(&Geometry { offset: 0.into(), ..Geometry::clone(&weight.placement) }).ok()?,
            Placement::contiguous(&result.placement.shape[1..2]).ok()?,
        ];
        let folded = placements.map(|placement| Ref { placement, ..result.clone() });
        Some(Fold { norm: norm.node, axis, folded, recipe, unrepaid: AtomicUsize::new(0) })
    }

    /// The folded weight and bias, or `None` if this run should do without. `own` are the product's
    /// weight and any bias.
    pub fn weights(&self, norm: &Node, own: &[Tensor], parameters: &[Tensor]) -> Result<Option<[Tensor; 2]>> {
        // Stamps come before the bytes are read, so a write in between leaves them out of date.
        let stamps: Option<Vec<_>> =
            own.iter().chain(parameters).map(|source| source.storage().stamp()).collect();
        let Some(Foldings(foldings)) = own[0].storage().attachment() else { return Ok(None) };
        let mut foldings = foldings.lock().unwrap_or_else(PoisonError::into_inner);
        let known = foldings
            .iter_mut()
            .find(|known| Some(&known.stamps) == stamps.as_ref() && known.recipe == self.recipe);
        if let Some(Folding { state, .. }) = known {
            match state {
                State::SeenOnce => *state = self.fold(norm, own, parameters, true)?,
                State::Folded { repaid, .. } if !*repaid => {
                    *repaid = true;
                    _ = self.unrepaid.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
                }
                _ => {}
            }
            return Ok(state.weights());
        }
        foldings.retain(|folding| folding.stamps.iter().all(Stamp::is_current));
        let Some(stamps) = stamps.filter(|_| foldings.len() < PER_STORAGE) else { return Ok(None) };
        let on_credit = self
            .unrepaid
            .fetch_update(Relaxed, Relaxed, |count| (count < UNREPAID_FOLDS).then_some(count + 1));
        let state =
            if on_credit.is_ok() { self.fold(norm, own, parameters, false)? } else { State::SeenOnce };
        let weights = state.weights();
        foldings.push(Folding { recipe: self.recipe.clone(), stamps, state });
        Ok(weights)
    }

    /// It calls no ops, so neither a recorder nor autograd can see it.
    fn fold(&self, norm: &Node, own: &[Tensor], parameters: &[Tensor], repaid: bool) -> Result<State> {
        let finite = AtomicBool::new(false);
        let made = graph::compute(&[own, parameters].concat(), &self.folded, false, &|inputs, outputs| {
            let (own, parameters) = inputs.split_at(own.len());
            let maps = norm.op.channel_maps(parameters)?;
            finite.store(
                with_real!(outputs[0].dtype(), T => scale::<T>(&maps, self.axis, own, outputs))?,
                Relaxed,
            );
            Ok(())
        })?;
        FOLDS.fetch_add(1, Relaxed);
        if !finite.into_inner() {
            return Ok(State::NotFinite);
        }
        HELD.fetch_add(1, Relaxed);
        let weights = Weights([0, 1].map(|index| self.folded[index].tensor(made[index].clone())));
        Ok(State::Folded { weights, repaid })
    }
}

impl State {
    fn weights(&self) -> Option<[Tensor; 2]> {
        if let State::Folded { weights, .. } = self { Some(weights.0.clone()) } else { None }
    }
}

/// Fills the folded weight and bias, and says whether they are finite.
fn scale<T: Real>(maps: &[ChannelMap], axis: usize, own: &[View], outputs: &mut [ViewMut]) -> Result<bool> {
    // In memory, the channels of a dense weight take turns in runs of their stride.
    let run = own[0].strides()[axis].max(1);
    let runs = outputs[0].data::<T>().chunks_mut(run).zip(own[0].data::<T>().chunks(run));
    let mut finite = true;
    for ((folded, weights), map) in runs.zip(maps.iter().cycle()) {
        let scale = T::from_f64(map.scale);
        for (folded, &weight) in folded.iter_mut().zip(weights) {
            *folded = weight * scale;
            finite &= folded.cast::<f64>().is_finite();
        }
    }
    let bias = own.get(1).map(View::dense::<f64>).transpose()?;
    for (channel, (folded, map)) in outputs[1].data::<T>().iter_mut().zip(maps).enumerate() {
        let bias = bias.as_ref().map_or(0.0, |bias| bias[channel]);
        *folded = T::from_f64((bias - map.centre) * map.scale + map.shift);
        finite &= folded.cast::<f64>().is_finite();
    }
    Ok(finite)
}
