//! Times the ops of one thread. While no thread is profiled, an op pays one load for this.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::primitive::{Output, Primitive, pytorch_name};
use crate::{Result, Tensor, host};

/// One op, backward node or named range. Times count from the start of the profile.
pub struct Event {
    pub name: String,
    /// The place in the list of the event within which this one began.
    pub parent: Option<usize>,
    pub start: Duration,
    pub end: Duration,
    /// For each argument, the shapes of the tensors in it.
    pub shapes: Vec<Argument>,
    /// The size of the results that it made itself.
    pub bytes: usize,
    /// The multiplications and additions of its own products.
    pub flops: usize,
    /// The user's line that called it.
    pub line: Option<Arc<str>>,
}

pub enum Argument {
    Tensor(Vec<i64>),
    Tensors(Vec<Vec<i64>>),
    Other,
}

/// Symbolic sizes are -1.
pub fn shape_of(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|size| size.get().unwrap_or(-1)).collect()
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub shapes: bool,
    pub lines: bool,
}

struct Profile {
    began: Instant,
    wanted: Wanted,
    events: Vec<Event>,
    open: Vec<usize>,
}

impl Drop for Profile {
    fn drop(&mut self) {
        PROFILES.fetch_sub(1, Relaxed);
    }
}

static PROFILES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CURRENT: RefCell<Option<Profile>> = const { RefCell::new(None) };
}

#[inline]
pub fn is_on_anywhere() -> bool {
    PROFILES.load(Relaxed) != 0
}

fn with_profile<R>(body: impl FnOnce(&mut Profile) -> R) -> Option<R> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(body)).ok().flatten()
}

pub fn start(wanted: Wanted) -> Result<()> {
    ensure!(with_profile(|_| ()).is_none(), Runtime, "profile: this thread is being profiled already");
    PROFILES.fetch_add(1, Relaxed);
    CURRENT.set(Some(Profile { began: Instant::now(), wanted, events: Vec::new(), open: Vec::new() }));
    Ok(())
}

/// The events in the order in which they began. Those still open end now.
pub fn stop() -> Result<Vec<Event>> {
    let Some(mut profile) = CURRENT.take() else {
        bail!(Runtime, "profile: this thread is not being profiled")
    };
    let (mut events, now) = (std::mem::take(&mut profile.events), profile.began.elapsed());
    profile.open.iter().for_each(|&index| events[index].end = now);
    Ok(events)
}

/// An event that lasts until this is dropped.
pub struct Span {
    /// Tells its profile from a later one.
    began: Instant,
    index: usize,
}

impl Drop for Span {
    fn drop(&mut self) {
        with_profile(|profile| {
            if profile.began == self.began
                && let Some(place) = profile.open.iter().rposition(|&index| index == self.index)
            {
                profile.open.remove(place);
                profile.events[self.index].end = profile.began.elapsed();
            }
        });
    }
}

/// Begins an event, if this thread is being profiled.
#[inline]
pub fn span(name: impl Fn() -> String) -> Option<Span> {
    if is_on_anywhere() { span_with(&name, &Vec::new) } else { None }
}

#[cold]
pub fn span_with(name: &dyn Fn() -> String, shapes: &dyn Fn() -> Vec<Argument>) -> Option<Span> {
    let wanted = with_profile(|profile| profile.wanted)?;
    // The host's code may run ops, so it comes before the borrow.
    let line = wanted.lines.then(host::origin).flatten();
    let (name, shapes) = (name(), if wanted.shapes { shapes() } else { Vec::new() });
    with_profile(|profile| {
        let (index, parent) = (profile.events.len(), profile.open.last().copied());
        let start = profile.began.elapsed();
        profile.events.push(Event { name, parent, start, end: start, shapes, bytes: 0, flops: 0, line });
        profile.open.push(index);
        Span { began: profile.began, index }
    })
}

/// Begins a primitive's event, unless it is all that the op of the same name around it does.
#[inline]
pub(crate) fn primitive(
    op: &dyn Primitive,
    inputs: &[&Tensor],
    outputs: &[Output],
    in_place: bool,
) -> Option<Span> {
    if is_on_anywhere() { begin_primitive(op, inputs, outputs, in_place) } else { None }
}

#[cold]
fn begin_primitive(
    op: &dyn Primitive,
    inputs: &[&Tensor],
    outputs: &[Output],
    in_place: bool,
) -> Option<Span> {
    let name = format!("aten::{}{}", pytorch_name(op, inputs.len()), if in_place { "_" } else { "" });
    let repeats =
        with_profile(|profile| profile.open.last().is_some_and(|&at| profile.events[at].name == name))?;
    let shapes = || inputs.iter().map(|input| Argument::Tensor(shape_of(input))).collect();
    let span = if repeats { None } else { span_with(&|| name.clone(), &shapes) };
    let fresh =
        outputs.iter().filter(|output| !in_place && output.memory != crate::primitive::Memory::Shared);
    let bytes = fresh.filter_map(|output| output.bytes().ok()).fold(0, usize::saturating_add);
    with_profile(|profile| {
        let event = &mut profile.events[*profile.open.last()?];
        event.bytes = event.bytes.saturating_add(bytes);
        event.flops = event.flops.saturating_add(flops(op, inputs, outputs)?);
        Some(())
    });
    span
}

/// For matrix products and convolutions: twice the terms of all the sums.
fn flops(op: &dyn Primitive, inputs: &[&Tensor], outputs: &[Output]) -> Option<usize> {
    let sizes = |input: usize| Some(inputs.get(input)?.layout().ok()?.sizes());
    let terms = match op.name() {
        "linear" | "matmul" => *sizes(0)?.last()?,
        "convolution" => {
            sizes(1)?.get(1..)?.iter().try_fold(1usize, |terms, &size| terms.checked_mul(size))?
        }
        _ => return None,
    };
    outputs[0].placement.static_layout()?.numel().checked_mul(terms)?.checked_mul(2)
}
