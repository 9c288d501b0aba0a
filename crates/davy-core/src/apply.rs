//! The one path of every primitive: check and infer; run the kernel, stop on the meta device, or
//! add a node to a graph; record for autograd.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use davy_kernels::memory::Block;
use davy_kernels::view::{View, ViewMut};
use smallvec::SmallVec;

use crate::autograd::{Recording, ViewOf};
use crate::capture::{self, Call, Taker, lazy};
use crate::primitive::{Memory, Output, Primitive};
use crate::storage::{self, Storage};
use crate::tensor::Data;
use crate::{Device, Dim, Result, Tensor, host, modes, profile, promotion};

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
    let mut results = Tensors::new();
    if let Some(rest) = run(&op, inputs, &mut results)? {
        rest.record(Arc::new(op), inputs, &mut results)?;
    }
    Ok(results)
}

/// Applies a primitive and writes its outputs over as many of the first inputs.
#[inline]
pub fn apply_in_place(op: impl Primitive, inputs: &[&Tensor]) -> Result<()> {
    run_in_place(&op, inputs)?.map_or(Ok(()), |rest| rest.record_in_place(Arc::new(op), inputs))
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

/// The steps that keep the op, which is moved to the heap only for them.
struct Rest {
    outputs: Outputs,
    graph: Option<Taker>,
    autograd: Option<Recording>,
}

impl Rest {
    #[inline]
    fn new(outputs: Outputs, graph: Option<Taker>, autograd: Option<Recording>) -> Option<Box<Rest>> {
        (graph.is_some() || autograd.is_some()).then(|| Box::new(Rest { outputs, graph, autograd }))
    }

    fn record(self, op: Arc<dyn Primitive>, inputs: &[&Tensor], results: &mut Tensors) -> Result<()> {
        if let Some(graph) = self.graph {
            graph.record(op.clone(), &Call { inputs, outputs: &self.outputs, in_place: false }, results)?;
        }
        self.autograd.map_or(Ok(()), |recording| recording.finish(op, results))
    }

    fn record_in_place(self, op: Arc<dyn Primitive>, inputs: &[&Tensor]) -> Result<()> {
        if let Some(graph) = self.graph {
            graph.record(
                op.clone(),
                &Call { inputs, outputs: &self.outputs, in_place: true },
                &mut Tensors::new(),
            )?;
        }
        self.autograd.map_or(Ok(()), |recording| recording.finish_in_place(op, &inputs[..self.outputs.len()]))
    }
}

fn run(op: &dyn Primitive, inputs: &[&Tensor], results: &mut Tensors) -> Result<Option<Box<Rest>>> {
    host::between_ops()?;
    let mut outputs = Outputs::new();
    infer(op, inputs, &mut outputs)?;
    let _span = profile::primitive(op, inputs, &outputs, false);
    let recording = Recording::begin(op, inputs, &outputs, &[])?;
    if outputs.first().is_some_and(|output| output.memory == Memory::Shared) {
        outputs.drain(..).for_each(|output| results.push(view(inputs[0], output)));
        return Ok(Rest::new(outputs, None, recording));
    }
    let (route, call) = (Route::of(op, inputs)?, Call { inputs, outputs: &outputs, in_place: false });
    if route == Route::Lazy {
        return Ok(Rest::new(outputs, Some(Taker::DEVICE), recording));
    } else if let Route::Transfer(_) = route {
        lazy::transfer(op, &call, results)?;
    } else if route == Route::Meta {
        for output in outputs.drain(..) {
            results.push(Tensor::new(
                Data::new(Storage::meta(output.bytes()?), output.dtype, output.placement),
                None,
            ));
        }
    } else if let Some(graph) = capture::offer(&call)? {
        return Ok(Rest::new(outputs, Some(graph), recording));
    } else {
        let mut blocks = SmallVec::new();
        fill_blocks(inputs, &outputs, &mut blocks, &|inputs, outputs| op.fill(inputs, outputs))?;
        for (block, output) in blocks.drain(..).zip(outputs.drain(..)) {
            results.push(Tensor::new(Data::new(Storage::owned(block), output.dtype, output.placement), None));
        }
    }
    Ok(Rest::new(outputs, None, recording))
}

/// What becomes of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Cpu,
    Meta,
    Lazy,
    /// It copies between the CPU and the lazy device, to this one.
    Transfer(Device),
}

impl Route {
    #[inline]
    fn of(op: &dyn Primitive, inputs: &[&Tensor]) -> Result<Route> {
        let elsewhere = inputs.iter().map(|input| input.device()).find(|&device| device != Device::Cpu);
        match (op.device(), elsewhere) {
            (None | Some(Device::Cpu), None) => Ok(Route::Cpu),
            (named, _) => Route::off_the_cpu(named, elsewhere, inputs),
        }
    }

    /// A tensor with no dimensions may stay on the CPU beside those of another device.
    #[inline(never)]
    fn off_the_cpu(named: Option<Device>, elsewhere: Option<Device>, inputs: &[&Tensor]) -> Result<Route> {
        match (named, elsewhere) {
            (Some(Device::Meta), _) => Ok(Route::Meta),
            (Some(_), _) if inputs.iter().any(|input| input.device() == Device::Meta) => {
                Err(error!(NotImplemented, "a tensor on the meta device has no values to copy")
                    .hint("Module.to_empty() makes uninitialised parameters on another device"))
            }
            (Some(Device::Cpu), _) => Ok(Route::Transfer(Device::Cpu)),
            (Some(device), None) if !inputs.is_empty() => Ok(Route::Transfer(device)),
            (None, Some(device)) => {
                let may_stay = |input: &Tensor| input.device() == Device::Cpu && input.dim() == 0;
                if let Some(other) = inputs.iter().find(|input| input.device() != device && !may_stay(input))
                {
                    let other = other.device();
                    bail!(
                        Runtime,
                        "all tensors must be on the same device, but some are on {device} and some on {other}"
                    );
                }
                Ok(if device == Device::Meta { Route::Meta } else { Route::Lazy })
            }
            _ => Ok(Route::Lazy),
        }
    }

    #[inline]
    fn device(self) -> Device {
        match self {
            Route::Cpu => Device::Cpu,
            Route::Meta => Device::Meta,
            Route::Lazy => Device::Xla,
            Route::Transfer(device) => device,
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

/// Makes a block for each output and runs `kernel`. Nobody else can reach those, so they need no lock.
#[inline]
pub(crate) fn fill_blocks(
    inputs: &[&Tensor],
    outputs: &[Output],
    blocks: &mut SmallVec<[Block; 4]>,
    kernel: &(impl Fn(&[View], &mut [ViewMut]) -> Result<()> + Sync + ?Sized),
) -> Result<()> {
    let mut work = 0usize;
    for output in outputs {
        work = work.saturating_add(output.placement.layout()?.numel());
        let bytes = output.bytes()?;
        blocks.push(if output.memory == Memory::Zeroed { Block::zeroed(bytes) } else { Block::new(bytes) }?);
    }
    let mut has_run = false;
    storage::access(&[], inputs, Some(work), &mut |_, views| {
        let (mut targets, again) = (SmallVec::<[_; 4]>::new(), std::mem::replace(&mut has_run, true));
        for (block, output) in blocks.iter_mut().zip(outputs) {
            if again && output.memory == Memory::Zeroed {
                block.fill(0);
            }
            targets.push(ViewMut::new(block, output.placement.layout()?, output.dtype));
        }
        kernel(views, &mut targets)
    })
}

fn run_in_place(op: &dyn Primitive, inputs: &[&Tensor]) -> Result<Option<Box<Rest>>> {
    let mut specs = Outputs::new();
    infer(op, inputs, &mut specs)?;
    let _span = profile::primitive(op, inputs, &specs, true);
    let (targets, rest) = inputs.split_at(specs.len());
    let route = Route::of(op, inputs)?;
    let device = route.device();
    for (target, spec) in targets.iter().zip(&specs) {
        check_result_fits(target, &spec.placement.shape, spec.dtype)?;
        ensure!(
            target.device() == device,
            Runtime,
            "a result on {device} cannot be written to {}",
            target.device()
        );
        check_mode_allows_write(target)?;
        if !op.writes_expanded()
            && target.placement().static_layout().is_some_and(|layout| layout.is_expanded())
        {
            let error = error!(Runtime, "several elements of the tensor to be written share one address");
            return Err(error.hint("it comes from expand(); clone() it first"));
        }
    }
    let recording = Recording::begin(op, inputs, &specs, targets)?;
    let call = Call { inputs, outputs: &specs, in_place: true };
    let graph = match route {
        Route::Cpu => capture::offer(&call)?,
        Route::Meta => None,
        Route::Lazy => Some(Taker::DEVICE),
        Route::Transfer(_) => lazy::transfer(op, &call, &mut Tensors::new()).map(|()| None)?,
    };
    if route == Route::Cpu && graph.is_none() {
        // Ctrl-C may stop a write that nobody else could see, such as a factory's to its result.
        let is_unseen = targets.iter().all(|target| target.is_disposable());
        storage::access(targets, rest, is_unseen.then_some(0), &mut |targets, rest| {
            if is_unseen {
                davy_kernels::interrupt::unrepeatable();
            }
            op.cpu_in_place(targets, rest)
        })?;
    }
    targets.iter().for_each(|target| _ = target.0.data.version().fetch_add(1, Relaxed));
    Ok(Rest::new(specs, graph, recording))
}

#[inline]
pub(crate) fn check_mode_allows_write(target: &Tensor) -> Result<()> {
    if target.is_inference() && !modes::get().inference {
        let error = error!(Runtime, "a tensor made in inference mode cannot be written outside it");
        return Err(error.hint("clone() gives an ordinary tensor"));
    }
    Ok(())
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
