//! One batch of nodes on its way through the device, and what a failure does to it.

use std::ops::Range;
use std::sync::Arc;

use davy_core::Error;
use davy_core::capture::lazy::{Batch, Occasion};
use davy_core::graph::{Node, Ref};
use davy_core::storage::Storage;

use super::content::{self, Content};

/// A storage that the nodes touch. Only its newest version is ever read, so it holds just that one.
pub struct Slot {
    pub storage: Storage,
    /// Whether anything but the nodes can reach it.
    is_kept: bool,
    /// The number of nodes after which none touches it.
    used_until: usize,
}

pub struct Work {
    pub nodes: Vec<Node>,
    pub occasions: Vec<Occasion>,
    pub slots: Vec<Slot>,
    /// By value number.
    slot_of: Vec<usize>,
    /// The number of nodes that have been started.
    pub started: usize,
    /// Where the coming regions must end, the nearest last.
    cuts: Vec<usize>,
    /// The slots that will have no values, and why.
    doomed: Vec<(usize, Arc<str>)>,
}

impl Work {
    pub fn new(Batch { nodes, occasions, buffers, value_count }: Batch) -> Work {
        let mut slot_of = vec![0; value_count];
        buffers.iter().enumerate().for_each(|(slot, buffer)| slot_of[buffer.first] = slot);
        for node in nodes.iter().filter(|node| node.updates) {
            for (old, new) in node.inputs.iter().zip(&node.outputs) {
                slot_of[new.value] = slot_of[old.value];
            }
        }
        let slot = |storage: Storage| Slot { is_kept: storage.holders() > 1, storage, used_until: 0 };
        let slots = buffers.into_iter().map(|buffer| slot(buffer.storage)).collect();
        let mut work =
            Work { nodes, occasions, slots, slot_of, started: 0, cuts: Vec::new(), doomed: Vec::new() };
        work.find_last_uses();
        work
    }

    fn find_last_uses(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.used_until = 0);
        for (index, node) in self.nodes.iter().enumerate() {
            for reference in node.inputs.iter().chain(&node.outputs) {
                self.slots[self.slot_of[reference.value]].used_until = index + 1;
            }
        }
    }

    pub fn slot(&self, reference: &Ref) -> usize {
        self.slot_of[reference.value]
    }

    pub fn storage(&self, reference: &Ref) -> &Storage {
        &self.slots[self.slot(reference)].storage
    }

    /// Whether the slot's values can be read after this many nodes.
    pub fn is_needed(&self, slot: usize, after: usize) -> bool {
        self.slots[slot].is_kept || self.slots[slot].used_until > after
    }

    /// The nodes up to the next cut.
    pub fn next(&mut self) -> Option<Range<usize>> {
        while self.cuts.pop_if(|cut| *cut <= self.started).is_some() {}
        Some(self.started..self.cuts.last().copied().unwrap_or(self.nodes.len()))
            .filter(|next| !next.is_empty())
    }

    /// Cuts the next range at these distances from its start, which ascend.
    pub fn cut(&mut self, distances: &[usize]) {
        self.cuts.extend(distances.iter().rev().map(|distance| self.started + distance));
    }

    /// Counts the nodes up to `end` as started, and frees what only they needed.
    pub fn pass(&mut self, end: usize) {
        for node in &self.nodes[self.started..end] {
            for reference in node.inputs.iter().chain(&node.outputs) {
                if !self.is_needed(self.slot(reference), end) {
                    content::set(self.storage(reference), Content::Awaited);
                }
            }
        }
        self.started = end;
    }

    /// Gives up the node `failed`, every later write to a storage that is older than it, every later node
    /// that could fail too, and all that depends on those. A region has not let such writes happen.
    pub fn abandon(&mut self, failed: usize, error: &Error) {
        let cause: Arc<str> = error.to_string().lines().next().unwrap_or_default().into();
        let (mut is_new, mut is_spoilt) = (vec![false; self.slots.len()], vec![false; self.slots.len()]);
        let mut stays = vec![true; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(failed) {
            let written = || node.outputs.iter().map(|output| self.slot_of[output.value]);
            written().for_each(|slot| is_new[slot] |= !node.updates);
            let is_dropped = index == failed
                || node.op.is_fallible()
                || written().any(|slot| !is_new[slot])
                || node.inputs.iter().any(|input| is_spoilt[self.slot_of[input.value]]);
            written().for_each(|slot| is_spoilt[slot] |= is_dropped);
            stays[index] = !is_dropped || index < self.started;
        }
        let lost = (0..self.slots.len()).filter(|&slot| is_new[slot] && is_spoilt[slot]);
        self.doomed.extend(lost.map(|slot| (slot, cause.clone())));
        let (mut for_nodes, mut for_occasions) = (stays.iter(), stays.iter());
        self.nodes.retain(|_| for_nodes.next() == Some(&true));
        self.occasions.retain(|_| for_occasions.next() == Some(&true));
        self.cuts.clear();
        self.find_last_uses();
    }

    pub fn end(self) {
        for (slot, cause) in self.doomed {
            content::set(&self.slots[slot].storage, Content::Lost(cause));
        }
    }
}
