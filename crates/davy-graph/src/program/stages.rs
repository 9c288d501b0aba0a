//! Cuts a program where a size comes from data, and plans each part once its sizes are known.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use davy_core::Result;
use davy_core::dim::Bindings;
use davy_core::graph::{Node, Ref, Values};
use davy_core::substitute::substitute;
use lru::LruCache;

use super::Program;
use crate::Plan;

/// The few most recently used.
pub(super) struct Recent<K, V>(Mutex<LruCache<K, Arc<V>>>);

impl<K: Hash + Eq, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent(Mutex::new(LruCache::new(const { NonZero::new(16).unwrap() })))
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = entries().get(&key) {
            return Ok(known.clone());
        }
        let made = Arc::new(make()?);
        entries().put(key, made.clone());
        Ok(made)
    }
}

/// The stages for each list of values that was asked for.
pub(super) type Routes = Recent<Vec<usize>, Vec<Stage>>;

/// A stage numbers its values by itself, so that its cost does not grow with the whole program.
pub(super) struct Stage {
    nodes: Range<usize>,
    local: HashMap<usize, usize>,
    /// The values that it reads but does not make, each with its local number.
    imports: Vec<[usize; 2]>,
    /// The values that it makes and that are needed after it, likewise.
    exports: Vec<[usize; 2]>,
    /// The values that nothing needs once the size that ends this stage has been read.
    pub spent: Vec<usize>,
    /// The indices of the conditions that can first be checked just before it.
    pub conditions: Vec<usize>,
    plans: Recent<Vec<i64>, Specialised>,
}

struct Specialised {
    /// Stands for all the sizes that it was made for.
    id: i64,
    nodes: Vec<Node>,
    plan: Plan,
}

pub(super) fn with_sizes(reference: &Ref, bindings: &Bindings) -> Result<Ref> {
    let placement = reference.placement.substitute(bindings)?;
    placement.layout()?;
    Ok(Ref { placement, ..*reference })
}

impl Program {
    /// One stage more than there are sizes from data.
    pub(super) fn stages(&self, wanted: &[usize]) -> Vec<Stage> {
        let cuts = self.sizes.iter().map(|size| size.after);
        let cuts = Vec::from_iter([0].into_iter().chain(cuts).chain([self.nodes.len()]));
        // The last stage before which each value must exist.
        let mut needed_until = vec![0; self.value_count];
        for (index, ends) in cuts.windows(2).enumerate() {
            let read = self.nodes[ends[0]..ends[1]].iter().flat_map(|node| &node.inputs);
            read.for_each(|input| needed_until[input.value] = 2 * index);
            self.sizes.get(index).iter().for_each(|size| needed_until[size.source.value] = 2 * index + 1);
        }
        wanted.iter().for_each(|&value| needed_until[value] = usize::MAX);
        let stage = |(index, ends): (usize, &[usize])| {
            let (mut local, mut imports, mut exports) = (HashMap::new(), Vec::new(), Vec::new());
            for node in &self.nodes[ends[0]..ends[1]] {
                for input in &node.inputs {
                    let next = local.len();
                    local.entry(input.value).or_insert_with(|| {
                        imports.push([input.value, next]);
                        next
                    });
                }
                for output in &node.outputs {
                    let next = local.len();
                    local.insert(output.value, next);
                    exports.extend((needed_until[output.value] > 2 * index).then_some([output.value, next]));
                }
            }
            let source = self.sizes.get(index).map(|size| size.source.value);
            let spent = imports
                .iter()
                .map(|&[value, _]| value)
                .chain(source)
                .filter(|&value| needed_until[value] / 2 == index)
                .collect();
            Stage {
                nodes: ends[0]..ends[1],
                local,
                imports,
                exports,
                spent,
                conditions: Vec::new(),
                plans: Recent::default(),
            }
        };
        let mut stages: Vec<_> = cuts.windows(2).enumerate().map(stage).collect();
        let known_before: HashMap<_, _> = self.sizes.iter().map(|size| &size.symbol[..]).zip(1..).collect();
        for (index, condition) in self.conditions.iter().enumerate() {
            let symbols = condition.sides().into_iter().flat_map(|side| side.symbols());
            let stage =
                symbols.filter_map(|symbol| known_before.get(symbol).copied()).max().unwrap_or(0usize);
            stages[stage].conditions.push(index);
        }
        stages
    }
}

impl Stage {
    /// `key` must tell apart all different `bindings`. The result does so too, in one number.
    pub fn run(
        &self,
        nodes: &[Node],
        bindings: &Bindings,
        key: Vec<i64>,
        values: &mut Values,
    ) -> Result<i64> {
        let made = self.plans.get_or_make(key, || self.specialise(&nodes[self.nodes.clone()], bindings))?;
        let mut own: Values = vec![None; self.local.len()];
        self.imports.iter().for_each(|&[value, local]| own[local] = values[value].clone());
        made.plan.run(&made.nodes, &mut own).map_err(|error| error.after(self.nodes.start))?;
        self.exports.iter().for_each(|&[value, local]| values[value] = own[local].take());
        Ok(made.id)
    }

    fn specialise(&self, nodes: &[Node], bindings: &Bindings) -> Result<Specialised> {
        static NEXT_ID: AtomicI64 = AtomicI64::new(0);
        let renumber = |reference: &Ref| {
            Ok(Ref { value: self.local[&reference.value], ..with_sizes(reference, bindings)? })
        };
        let specialise = |node: &Node| {
            let as_it_is = bindings.is_empty() || node.op.has_own_generator();
            let node = Node {
                op: if as_it_is { node.op.clone() } else { substitute(&*node.op, bindings)? },
                inputs: node.inputs.iter().map(renumber).collect::<Result<_>>()?,
                outputs: node.outputs.iter().map(renumber).collect::<Result<_>>()?,
                ..node.clone()
            };
            node.check().map(|()| node)
        };
        let named = |node: &Node| {
            specialise(node)
                .map_err(|error: davy_core::Error| error.in_node(node.op.name(), node.origin.as_deref()))
        };
        let nodes = nodes.iter().map(named).collect::<Result<Vec<_>>>()?;
        // Keeping the imports makes writes to them work on copies, so a failed run has changed nothing.
        let keep = Vec::from_iter(self.imports.iter().chain(&self.exports).map(|&[_, local]| local));
        Ok(Specialised { id: NEXT_ID.fetch_add(1, Relaxed), plan: Plan::new(&nodes, &keep), nodes })
    }
}
