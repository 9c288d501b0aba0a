//! The backend of `compile`: plans, remembered by the structure of their nodes.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use davy_core::Result;
use davy_core::graph::{Backend, Node, Values};
use lru::LruCache;

use crate::passes::{describe, describe_op};
use crate::{Plan, folding};

/// The plans that were used longest ago are forgotten past this many.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(128).unwrap();

pub struct CachedPlans(Mutex<Cache>);

struct Cache {
    plans: LruCache<Vec<u8>, Arc<Plan>>,
    counts: BTreeMap<&'static str, usize>,
}

/// Bytes that are equal only for nodes that can share a plan. `None` if an op has no such form.
fn structure(nodes: &[Node], keep: &[usize]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(192 * nodes.len());
    for node in nodes {
        bytes.extend(
            [node.inputs.len(), node.outputs.len()].map(|count| (count as u64).to_le_bytes()).as_flattened(),
        );
        bytes.extend([node.updates, node.op.is_fallible(), node.op.is_random()].map(u8::from));
        node.inputs.iter().chain(&node.outputs).for_each(|reference| describe(reference, &mut bytes));
        // A run takes its ops from the nodes in hand. The arguments matter only where a pass compares or
        // remembers results, so a learning rate that changes needs no new plan.
        if node.updates || node.op.is_random() {
            bytes.extend(node.op.name().bytes().chain([0]));
        } else {
            describe_op(&*node.op, &mut bytes).then_some(())?;
        }
    }
    keep.iter().for_each(|&value| bytes.extend((value as u64).to_le_bytes()));
    Some(bytes)
}

impl CachedPlans {
    pub fn global() -> &'static CachedPlans {
        static GLOBAL: LazyLock<CachedPlans> = LazyLock::new(|| {
            CachedPlans(Mutex::new(Cache { plans: LruCache::new(CAPACITY), counts: BTreeMap::new() }))
        });
        &GLOBAL
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many plans are `cached`, and since the last `clear` how many were `made`, and how many `nodes`
    /// ran as how many `kernels`. The rest are those of folded weights, which all plans share.
    pub fn counts(&self) -> BTreeMap<&'static str, usize> {
        let cache = self.cache();
        cache
            .counts
            .iter()
            .map(|(&name, &count)| (name, count))
            .chain([("cached", cache.plans.len())])
            .chain(folding::counts())
            .collect()
    }

    pub fn clear(&self) {
        let mut cache = self.cache();
        cache.plans.clear();
        cache.counts.clear();
    }
}

impl Backend for CachedPlans {
    fn run(&self, nodes: &[Node], keep: &[usize], values: &mut Values) -> Result<()> {
        let key = structure(nodes, keep);
        let known = key.as_ref().and_then(|key| self.cache().plans.get(key).cloned());
        let made = known.is_none();
        let plan = known.unwrap_or_else(|| Arc::new(Plan::new(nodes, keep)));
        let mut cache = self.cache();
        if let Some(key) = key.filter(|_| made) {
            cache.plans.put(key, plan.clone());
        }
        for (name, count) in
            [("made", usize::from(made)), ("nodes", nodes.len()), ("kernels", plan.kernels())]
        {
            *cache.counts.entry(name).or_default() += count;
        }
        drop(cache);
        plan.run(nodes, values)
    }
}
