//! Recorded ops, in single-assignment form.
//!
//! A value is one version of one buffer. Views make no nodes: a [`Ref`] says how a node sees a value.
//! A write in place makes a new version, so nodes are pure, and their order is that of the program.

use std::sync::Arc;

use davy_kernels::view::{View, ViewMut};
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use crate::primitive::{Memory, Output, Primitive};
use crate::storage::{self, Storage};
use crate::tensor::Data;
use crate::{DType, Placement, Result, Tensor};

/// Some elements of a value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ref {
    pub value: usize,
    pub dtype: DType,
    pub placement: Placement,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub op: Arc<dyn Primitive>,
    pub inputs: Vec<Ref>,
    pub outputs: Vec<Ref>,
    /// Whether each output is a new version of the buffer of the input at its index, changed where
    /// that input lies. Otherwise it is a new buffer.
    pub updates: bool,
    /// Whether the kernel needs its new buffers to start as zeros.
    pub zeroed: bool,
    /// The user's line that made it.
    #[serde(serialize_with = "without_folders")]
    pub origin: Option<Arc<str>>,
}

/// A saved program travels, and the folders of its author are nobody else's business.
fn without_folders<S: Serializer>(origin: &Option<Arc<str>>, serializer: S) -> Result<S::Ok, S::Error> {
    origin.as_deref().and_then(|origin| origin.rsplit('/').next()).serialize(serializer)
}

/// The buffers of a run, by value number.
pub type Values = Vec<Option<Storage>>;

pub type Storages = SmallVec<[Storage; 4]>;

/// Fills outputs from inputs.
pub type Kernel<'a> = dyn Fn(&[View], &mut [ViewMut]) -> Result<()> + Sync + 'a;

/// Runs nodes whose sizes are static.
pub trait Backend: Sync {
    /// What the nodes read but do not make must be in `values`, and what `keep` names is there
    /// afterwards, unless a failure kept it from being computed. An update writes its buffer in place
    /// unless the old version is kept.
    fn run(&self, nodes: &[Node], keep: &[usize], values: &mut Values) -> Result<()>;
}

impl Ref {
    /// These elements of `storage`. Whether they lie within it is checked when a kernel runs.
    #[inline]
    pub fn tensor(&self, storage: Storage) -> Tensor {
        Tensor::new(Data::new(storage, self.dtype, self.placement.clone()), None)
    }

    /// Whether both show their values in the same way.
    pub fn looks_like(&self, other: &Ref) -> bool {
        self.dtype == other.dtype && *self.placement == *other.placement
    }
}

impl Node {
    /// Asks the op's shape rule whether this node, whose sizes are static, could have been recorded.
    /// Kernels rely on that, and a node from a file has yet to show it.
    pub fn check(&self) -> Result<()> {
        let inputs =
            Vec::from_iter(self.inputs.iter().map(|input| input.tensor(Storage::pending(usize::MAX))));
        ensure!(!self.op.is_view(), Runtime, "a view cannot be a node");
        let specs = self.op.infer(&Vec::from_iter(&inputs))?;
        let (count, made) = (self.outputs.len(), specs.len());
        ensure!(count == made, Runtime, "the op has {made} outputs, not {count}");
        for (index, (spec, output)) in specs.into_iter().zip(&self.outputs).enumerate() {
            let Output { dtype, placement, memory } = spec.checked()?;
            let layout = output.placement.layout()?;
            if self.updates {
                let in_place = self.inputs.get(index).is_some_and(|input| input.looks_like(output));
                ensure!(in_place, Runtime, "output {index} does not lie where input {index} does");
                let distinct = self.op.writes_expanded() || !layout.is_expanded();
                ensure!(distinct, Runtime, "several elements of the tensor to be written share one address");
                crate::apply::check_result_fits(&inputs[index], &placement.shape, dtype)?;
                continue;
            }
            let (shape, stated) = (&placement.shape, &output.placement.shape);
            ensure!(
                dtype == output.dtype && shape == stated,
                Runtime,
                "output {index} is {dtype}{shape:?}, not {}{stated:?}",
                output.dtype
            );
            // The order of the dimensions in memory may have been chosen while they were symbolic.
            let fills = layout.numel() == 0 || layout.is_dense() && layout.offset() == 0;
            ensure!(
                fills || *placement == *output.placement,
                Runtime,
                "output {index} does not fill its buffer"
            );
            let cleared = self.zeroed || memory != Memory::Zeroed || layout.numel() == 0;
            ensure!(cleared, Runtime, "output {index} must start as zeros");
        }
        Ok(())
    }
}

/// Runs `kernel` on `inputs`, and on a new buffer for each of `outputs`.
pub fn compute(inputs: &[Tensor], outputs: &[Ref], zeroed: bool, kernel: &Kernel) -> Result<Storages> {
    let memory = if zeroed { Memory::Zeroed } else { Memory::Stale };
    let describe = |output: &Ref| Output { dtype: output.dtype, placement: output.placement.clone(), memory };
    let (outputs, mut blocks) = (outputs.iter().map(describe).collect::<SmallVec<[_; 4]>>(), SmallVec::new());
    crate::apply::fill_blocks(&inputs.iter().collect::<SmallVec<[_; 6]>>(), &outputs, &mut blocks, kernel)?;
    Ok(blocks.into_iter().map(Storage::owned).collect())
}

/// Runs `op` in place on the first `count` of `inputs`.
pub fn update(op: &dyn Primitive, inputs: &[Tensor], count: usize) -> Result<()> {
    let inputs: SmallVec<[_; 6]> = inputs.iter().collect();
    let (targets, rest) = inputs.split_at(count);
    crate::host::unstoppable(|| {
        storage::access(targets, rest, None, &mut |targets, rest| op.cpu_in_place(targets, rest))
    })
}
