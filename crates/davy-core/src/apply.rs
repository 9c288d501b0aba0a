//! The one path of every primitive: check and infer; run the kernel, or stop on the meta device;
//! record for autograd.

use std::sync::atomic::Ordering::Relaxed;

use davy_kernels::memory::Block;
use davy_kernels::view::ViewMut;
use smallvec::SmallVec;

use crate::autograd::{Recording, ViewOf};
use crate::primitive::{Memory, Output, Primitive};
use crate::storage::{self, Storage};
use crate::tensor::Data;
use crate::{Device, Dim, Result, Tensor, modes, promotion};

pub type Tensors = SmallVec<[Tensor; 4]>;

/// Where an op puts its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dest {
    New,
    /// In the first input.
    InPlace,
}

/// From an `inplace` argument.
impl From<bool> for Dest {
    fn from(inplace: bool) -> Dest {
        if inplace { Dest::InPlace } else { Dest::New }
    }
}

/// Applies a primitive with one output.
#[inline]
pub fn apply(op: impl Primitive, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(apply_many(op, inputs)?.pop().expect("a primitive has an output"))
}

#[inline]
pub fn apply_many(op: impl Primitive, inputs: &[&Tensor]) -> Result<Tensors> {
    let mut outputs = Tensors::new();
    if let Some(recording) = run(&op, inputs, &mut outputs)? {
        recording.finish(Box::new(op), &outputs);
    }
    Ok(outputs)
}

/// Applies a primitive and writes its outputs over as many of the first inputs.
#[inline]
pub fn apply_in_place(op: impl Primitive, inputs: &[&Tensor]) -> Result<()> {
    match run_in_place(&op, inputs)? {
        (Some(recording), written) => recording.finish_in_place(Box::new(op), &inputs[..written]),
        (None, _) => Ok(()),
    }
}

/// [`apply`] or [`apply_in_place`].
#[inline]
pub fn apply_to(dest: Dest, op: impl Primitive, inputs: &[&Tensor]) -> Result<Tensor> {
    match dest {
        Dest::New => apply(op, inputs),
        Dest::InPlace => apply_in_place(op, inputs).map(|()| inputs[0].clone()),
    }
}

type Outputs = SmallVec<[Output; 4]>;

#[inline]
fn infer(op: &dyn Primitive, inputs: &[&Tensor], outputs: &mut Outputs) -> Result<()> {
    op.infer(inputs)?.into_iter().try_for_each(|spec| spec.checked().map(|output| outputs.push(output)))
}

fn run(op: &dyn Primitive, inputs: &[&Tensor], results: &mut Tensors) -> Result<Option<Box<Recording>>> {
    let mut outputs = Outputs::new();
    infer(op, inputs, &mut outputs)?;
    let recording = Recording::begin(op, inputs, &outputs, &[])?;
    if outputs.first().is_some_and(|output| output.memory == Memory::Shared) {
        outputs.drain(..).for_each(|output| results.push(view(inputs[0], output)));
    } else if device_of(op, inputs)? == Device::Meta {
        for output in outputs {
            results.push(Tensor::new(
                Data::new(Storage::meta(output.bytes()?), output.dtype, output.placement),
                None,
            ));
        }
    } else {
        compute(op, inputs, &mut outputs, results)?;
    }
    Ok(recording)
}

/// A tensor with no dimensions may stay on the CPU beside those of another device.
#[inline]
fn device_of(op: &dyn Primitive, inputs: &[&Tensor]) -> Result<Device> {
    let elsewhere = inputs.iter().map(|input| input.device()).find(|&device| device != Device::Cpu);
    match (op.device(), elsewhere) {
        (Some(Device::Cpu), Some(device)) => {
            Err(error!(NotImplemented, "a tensor on the {device} device has no values to copy")
                .hint("Module.to_empty() makes uninitialised parameters on another device"))
        }
        (Some(device), _) => Ok(device),
        (None, None) => Ok(Device::Cpu),
        (None, Some(device)) => {
            let together = inputs.iter().all(|input| input.device() == device || input.dim() == 0);
            ensure!(
                together,
                Runtime,
                "all tensors must be on one device, but some are on {device} and some on cpu"
            );
            Ok(device)
        }
    }
}

#[inline]
fn view(input: &Tensor, Output { dtype, placement, .. }: Output) -> Tensor {
    let Data { storage, own_version, inference, .. } = &input.0.data;
    let data = Data {
        storage: storage.clone(),
        dtype,
        placement,
        own_version: own_version.clone(),
        inference: *inference,
    };
    Tensor::new(data, ViewOf::new(input, dtype))
}

fn compute(
    op: &dyn Primitive,
    inputs: &[&Tensor],
    outputs: &mut Outputs,
    results: &mut Tensors,
) -> Result<()> {
    // Nobody else can reach these blocks yet, so they need no lock.
    let mut blocks = SmallVec::<[Block; 4]>::new();
    let mut work = 0usize;
    for output in &*outputs {
        work = work.saturating_add(output.placement.layout()?.numel());
        let bytes = output.bytes()?;
        blocks.push(if output.memory == Memory::Zeroed { Block::zeroed(bytes) } else { Block::new(bytes) }?);
    }
    storage::access(&[], inputs, work, &mut |_, views| {
        let mut targets = SmallVec::<[_; 4]>::new();
        for (block, output) in blocks.iter_mut().zip(&*outputs) {
            targets.push(ViewMut::new(block, output.placement.layout()?, output.dtype));
        }
        op.cpu(views, &mut targets)
    })?;
    for (block, output) in blocks.drain(..).zip(outputs.drain(..)) {
        results.push(Tensor::new(Data::new(Storage::owned(block), output.dtype, output.placement), None));
    }
    Ok(())
}

fn run_in_place(op: &dyn Primitive, inputs: &[&Tensor]) -> Result<(Option<Box<Recording>>, usize)> {
    let mut specs = Outputs::new();
    infer(op, inputs, &mut specs)?;
    let (targets, rest) = inputs.split_at(specs.len());
    let device = device_of(op, inputs)?;
    for (target, spec) in targets.iter().zip(&specs) {
        check_result_fits(target, &spec.placement.shape, spec.dtype)?;
        ensure!(
            target.device() == device,
            Runtime,
            "a result on {device} cannot be written to {}",
            target.device()
        );
        if target.is_inference() && !modes::get().inference {
            let error = error!(Runtime, "a tensor made in inference mode cannot be written outside it");
            return Err(error.hint("clone() gives an ordinary tensor"));
        }
        if !op.writes_expanded()
            && target.placement().static_layout().is_some_and(|layout| layout.is_expanded())
        {
            let error = error!(Runtime, "several elements of the tensor to be written share one address");
            return Err(error.hint("it comes from expand(); clone() it first"));
        }
    }
    let recording = Recording::begin(op, inputs, &specs, targets)?;
    if device == Device::Cpu {
        storage::access(targets, rest, 0, &mut |targets, rest| op.cpu_in_place(targets, rest))?;
    }
    targets.iter().for_each(|target| _ = target.0.data.version().fetch_add(1, Relaxed));
    Ok((recording, targets.len()))
}

/// Whether a result of this shape and type may be written over `target`.
#[inline]
pub(crate) fn check_result_fits(target: &Tensor, shape: &[Dim], dtype: crate::DType) -> Result<()> {
    let (own_shape, own_dtype) = (target.shape(), target.dtype());
    ensure!(
        Dim::require_all_eq(own_shape, shape),
        Runtime,
        "a result of shape {shape:?} cannot be written to a tensor of shape {own_shape:?}"
    );
    ensure!(
        promotion::can_cast(dtype, own_dtype),
        Runtime,
        "a result of type {dtype} cannot be written to a tensor of type {own_dtype}"
    );
    Ok(())
}
