//! The one function through which ops reach the bytes of tensors.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLockReadGuard, RwLockWriteGuard, TryLockError};

use davy_kernels::layout::Layout;
use davy_kernels::memory::Block;
use davy_kernels::view::{View, ViewMut};
use smallvec::SmallVec;

use super::{Memory, Storage};
use crate::{Result, Tensor, host};

/// Work on more elements than this lets go of the interpreter's lock.
const LONG_WORK: usize = 1 << 15;
/// Work on more than this listens for Ctrl-C, which takes a system call.
const STOPPABLE_WORK: usize = 1 << 17;

enum Guard<'a> {
    Read(RwLockReadGuard<'a, Memory>),
    Write(RwLockWriteGuard<'a, Memory>),
}

type Guards<'a> = SmallVec<[(&'a Storage, Guard<'a>); 4]>;

/// Locks each storage once, in address order. Without `wait`, gives up if one is busy.
#[inline]
fn lock<'a>(
    targets: &[&'a Tensor],
    sources: &[&'a Tensor],
    wait: bool,
    guards: &mut Guards<'a>,
) -> Option<()> {
    fn attempt<G>(result: Result<G, TryLockError<G>>) -> Option<G> {
        match result {
            Ok(guard) => Some(guard),
            // A panic cannot leave plain bytes invalid.
            Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
    let mut wanted: SmallVec<[(&Storage, bool); 4]> = SmallVec::new();
    targets.iter().for_each(|tensor| wanted.push((tensor.storage(), true)));
    sources.iter().for_each(|tensor| wanted.push((tensor.storage(), false)));
    wanted.sort_unstable_by_key(|&(storage, writes)| (storage.id(), !writes));
    for (storage, writes) in wanted {
        if guards.last().is_some_and(|(held, _)| held.is(storage)) {
            continue;
        }
        let memory = &storage.0.memory;
        let guard = match (writes, wait) {
            (true, true) => Guard::Write(memory.write().unwrap_or_else(PoisonError::into_inner)),
            (true, false) => Guard::Write(attempt(memory.try_write())?),
            (false, true) => Guard::Read(memory.read().unwrap_or_else(PoisonError::into_inner)),
            (false, false) => Guard::Read(attempt(memory.try_read())?),
        };
        guards.push((storage, guard));
    }
    Some(())
}

/// The bytes that a tensor spans, checked against its locked storage.
struct Span<'a> {
    addresses: Range<*mut u8>,
    layout: &'a Layout,
}

impl<'a> Span<'a> {
    #[inline]
    fn of(tensor: &'a Tensor, memory: &Memory, writes: bool) -> Result<Span<'a>> {
        let (start, len) = memory.present()?;
        ensure!(
            !(writes && memory.is_read_only()),
            Runtime,
            "the tensor's memory is read-only; clone() it first"
        );
        let (layout, width) = (tensor.layout()?, tensor.dtype().size());
        let first = if layout.numel() == 0 { 0 } else { layout.offset() };
        let end = (first + layout.extent()).saturating_mul(width);
        ensure!(end <= len, Runtime, "the tensor reaches byte {end} of a storage of {len} bytes");
        let addresses = start.as_ptr().wrapping_add(first * width)..start.as_ptr().wrapping_add(end);
        Ok(Span { addresses, layout })
    }

    fn len(&self) -> usize {
        self.addresses.end.addr() - self.addresses.start.addr()
    }

    /// By address, since two foreign storages may be the same memory.
    fn overlaps(&self, other: &Span) -> bool {
        self.addresses.start.max(other.addresses.start) < self.addresses.end.min(other.addresses.end)
    }

    /// # Safety
    /// The storage must stay locked, and these bytes unwritten, while the view lives.
    unsafe fn view(&self, tensor: &Tensor) -> View<'a> {
        // SAFETY: `of` checked the bounds; the rest is the caller's promise.
        View::new(
            unsafe { std::slice::from_raw_parts(self.addresses.start, self.len()) },
            self.layout,
            tensor.dtype(),
        )
    }
}

type Kernel<'a> = dyn FnMut(&mut [ViewMut], &[View]) -> Result<()> + Send + 'a;

/// Calls `kernel` with `targets` to write and `sources` to read. `fresh` is given if nobody else can see
/// what it writes, and counts the elements of that beside the targets. Ctrl-C may then stop it, and call it again.
///
/// This is the only place that locks tensors, so locks are always taken in one order. A source that
/// overlaps a target is copied first.
pub(crate) fn access(
    targets: &[&Tensor],
    sources: &[&Tensor],
    fresh: Option<usize>,
    kernel: &mut Kernel,
) -> Result<()> {
    let elements = |tensor: &&Tensor| tensor.placement().static_layout().map_or(0, Layout::numel);
    let work = targets.iter().chain(sources).map(elements).fold(fresh.unwrap_or(0), usize::saturating_add);
    let mut run = |wait: bool| {
        if targets.is_empty() && !wait {
            return read_at_once(sources, kernel);
        }
        let mut guards = Guards::new();
        lock(targets, sources, wait, &mut guards)?;
        Some(run_locked(targets, sources, &guards, kernel))
    };
    if let Some(result) = (work <= LONG_WORK).then(|| run(false)).flatten() {
        return result;
    }
    let wait_and_run = || run(true).expect("waiting for a lock ends in having it");
    if fresh.is_some() && work > STOPPABLE_WORK {
        host::repeatable(wait_and_run)
    } else {
        host::detached(wait_and_run)
    }
}

/// The usual case. Locks that are only tried need no order, and readers cannot overlap a writer.
#[inline]
fn read_at_once(sources: &[&Tensor], kernel: &mut Kernel) -> Option<Result<()>> {
    let (mut guards, mut views) = (SmallVec::<[_; 6]>::new(), SmallVec::<[View; 6]>::new());
    for source in sources {
        let memory = source.storage().0.memory.try_read().ok()?;
        // SAFETY: the guard is kept until the kernel has returned.
        views.push(unsafe { Span::of(source, &memory, false).ok()?.view(source) });
        guards.push(memory);
    }
    Some(kernel(&mut [], &views))
}

#[inline]
fn held<'a>(guards: &'a Guards, tensor: &Tensor) -> &'a Memory {
    match &guards[guards.partition_point(|(storage, _)| storage.id() < tensor.storage().id())].1 {
        Guard::Read(memory) => memory,
        Guard::Write(memory) => memory,
    }
}

fn run_locked(targets: &[&Tensor], sources: &[&Tensor], guards: &Guards, kernel: &mut Kernel) -> Result<()> {
    let mut written: SmallVec<[Span; 4]> = SmallVec::new();
    for target in targets {
        let span = Span::of(target, held(guards, target), true)?;
        ensure!(
            !written.iter().any(|other| other.overlaps(&span)),
            Runtime,
            "two tensors to be written share memory"
        );
        written.push(span);
        target.storage().0.writes.fetch_add(1, Relaxed);
    }
    let mut copies = Vec::new();
    let mut views: SmallVec<[View; 4]> = SmallVec::new();
    for (index, source) in sources.iter().enumerate() {
        let span = Span::of(source, held(guards, source), false)?;
        // SAFETY: the storage is locked. If a target overlaps, the view is replaced before any is made.
        let view = unsafe { span.view(source) };
        if written.iter().any(|target| target.overlaps(&span)) {
            let mut block = Block::new(view.numel().saturating_mul(view.dtype().size()))?;
            view.pack_into(&mut block, view.dtype());
            copies.push((index, block, view.packed()));
        }
        views.push(view);
    }
    for (index, block, layout) in &copies {
        views[*index] = View::new(block, layout, sources[*index].dtype());
    }
    let mut outputs: SmallVec<[ViewMut; 4]> = SmallVec::new();
    for (span, target) in written.iter().zip(targets) {
        // SAFETY: in bounds, writable, locked for writing, and overlapped by no other view.
        let bytes = unsafe { std::slice::from_raw_parts_mut(span.addresses.start, span.len()) };
        outputs.push(ViewMut::new(bytes, span.layout, target.dtype()));
    }
    kernel(&mut outputs, &views)
}
