//! Aligned, always initialised blocks of memory. Freed blocks are reused, because the page faults
//! of a fresh block cost more than most ops that fill it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;

const ALIGN: usize = 64;
/// Blocks up to this size are kept per thread, where taking one needs no lock.
const SMALL: usize = 4096;
const SMALL_KEPT: usize = 32;
/// A thread keeps its last few blocks up to this size too. They are still in its core's cache, from which
/// another thread would have to fetch them.
const WARM: usize = 128 << 10;
const WARM_KEPT: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// From this size, a block is a mapping of its own: zero without being touched, and on huge pages.
const MAPPED: usize = 1 << 20;

/// Whether blocks are neither rounded up, mapped nor reused, so that Valgrind sees where each one ends.
#[inline(always)]
fn is_exact() -> bool {
    static ASKED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("_DAVY_EXACT_BLOCKS").is_some());
    cfg!(test) && *ASKED
}

/// The system refused this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub usize);

/// Owned bytes on a 64-byte boundary.
pub struct Block {
    raw: Option<Raw>,
    len: usize,
}

impl Block {
    /// A block whose contents are arbitrary: whatever its last user left.
    #[inline]
    pub fn new(len: usize) -> Result<Block, OutOfMemory> {
        Ok(Block::obtain(len)?.0)
    }

    pub fn zeroed(len: usize) -> Result<Block, OutOfMemory> {
        let (mut block, reused) = Block::obtain(len)?;
        if reused {
            crate::pool::for_each_chunk(&mut block, 1 << 18, |_, chunk| chunk.fill(0));
        }
        Ok(block)
    }

    #[inline]
    fn obtain(len: usize) -> Result<(Block, bool), OutOfMemory> {
        if is_exact() {
            return Ok((Block { raw: Some(Raw::allocate(len.max(1)).ok_or(OutOfMemory(len))?), len }, false));
        }
        let capacity = capacity_for(len).ok_or(OutOfMemory(len))?;
        let kept = if capacity <= SMALL {
            SMALL_BLOCKS.try_with(|lists| lists.borrow_mut()[small_class(capacity)].pop()).ok().flatten()
        } else {
            take_warm(capacity).or_else(|| cache().take(capacity))
        };
        let reused = kept.is_some();
        let raw = kept.or_else(|| Raw::allocate(capacity)).or_else(|| {
            empty_cache();
            Raw::allocate(capacity)
        });
        Ok((Block { raw: Some(raw.ok_or(OutOfMemory(len))?), len }, reused))
    }

    /// The first byte. Writing through it is as exclusive as writing through `&mut self`.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.raw.as_ref().map_or(NonNull::dangling(), |raw| raw.start)
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns at least `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start().as_ptr(), self.len) }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        let Some(raw) = self.raw.take().filter(|_| !is_exact()) else { return };
        if raw.capacity > SMALL {
            return keep_large(raw);
        }
        // While the thread is ending, its lists are gone and the block is simply freed.
        let _ = SMALL_BLOCKS.try_with(|lists| {
            let list = &mut lists.borrow_mut()[small_class(raw.capacity)];
            if list.len() < SMALL_KEPT {
                list.push(raw);
            }
        });
    }
}

/// A typed temporary buffer from the same store as tensors.
pub struct Scratch<T>(Block, PhantomData<T>);

impl<T: Pod> Scratch<T> {
    /// `len` elements with arbitrary values.
    pub fn new(len: usize) -> Result<Self, OutOfMemory> {
        Ok(Scratch(Block::new(len.saturating_mul(size_of::<T>()))?, PhantomData))
    }

    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        Ok(Scratch(Block::zeroed(len.saturating_mul(size_of::<T>()))?, PhantomData))
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Gives all large blocks kept for reuse back to the system.
pub fn empty_cache() {
    let mut cache = cache();
    cache.blocks.clear();
    cache.bytes = 0;
}

/// Rounds up to a size class: a power of two when small, and then eight steps per doubling.
#[inline]
fn capacity_for(len: usize) -> Option<usize> {
    let power = len.max(ALIGN).checked_next_power_of_two()?;
    if power <= SMALL { Some(power) } else { Some(len.next_multiple_of((power / 16).min(HUGE_PAGE))) }
}

const fn small_class(capacity: usize) -> usize {
    (capacity / ALIGN).trailing_zeros() as usize
}

thread_local! {
    static SMALL_BLOCKS: RefCell<[Vec<Raw>; small_class(SMALL) + 1]> =
        const { RefCell::new([const { Vec::new() }; small_class(SMALL) + 1]) };
    /// Oldest first.
    static WARM_BLOCKS: RefCell<Vec<Raw>> = const { RefCell::new(Vec::new()) };
    static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, Cache>>> = const { Cell::new(None) };
}

fn take_warm(capacity: usize) -> Option<Raw> {
    let take = |blocks: &RefCell<Vec<Raw>>| {
        let mut blocks = blocks.borrow_mut();
        blocks.iter().rposition(|raw| raw.capacity == capacity).map(|index| blocks.remove(index))
    };
    WARM_BLOCKS.try_with(take).ok().flatten()
}

fn keep_large(raw: Raw) {
    if raw.capacity > WARM {
        return cache().keep(raw);
    }
    let _ = WARM_BLOCKS.try_with(|blocks| {
        let mut blocks = blocks.borrow_mut();
        blocks.push(raw);
        if blocks.len() > WARM_KEPT {
            cache().keep(blocks.remove(0));
        }
    });
}

/// Freed blocks by capacity and then by age.
struct Cache {
    blocks: BTreeMap<(usize, u64), Raw>,
    bytes: usize,
    clock: u64,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { blocks: BTreeMap::new(), bytes: 0, clock: 0 });
static CACHE_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let megabytes = std::env::var("DAVY_CACHE_MB").ok().and_then(|text| text.trim().parse().ok());
    megabytes.unwrap_or(1024usize).saturating_mul(1 << 20)
});

fn cache() -> MutexGuard<'static, Cache> {
    crate::fork::install_handlers();
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn hold_cache() {
    HELD_FOR_FORK.set(Some(cache()));
}

pub(crate) fn release_cache() {
    HELD_FOR_FORK.set(None);
}

impl Cache {
    /// The block of this capacity that was freed last, and so is likeliest to be in a CPU cache.
    fn take(&mut self, capacity: usize) -> Option<Raw> {
        let (&key, _) = self.blocks.range((capacity, 0)..=(capacity, u64::MAX)).next_back()?;
        self.bytes -= capacity;
        self.blocks.remove(&key)
    }

    fn keep(&mut self, raw: Raw) {
        if raw.capacity > *CACHE_LIMIT {
            return;
        }
        self.clock += 1;
        self.bytes += raw.capacity;
        self.blocks.insert((raw.capacity, self.clock), raw);
        if self.bytes > *CACHE_LIMIT {
            self.evict_oldest();
        }
    }

    /// Frees well past the limit, so that the sort is rare.
    fn evict_oldest(&mut self) {
        let mut keys: Vec<_> = self.blocks.keys().copied().collect();
        keys.sort_unstable_by_key(|&(_, age)| std::cmp::Reverse(age));
        while self.bytes > *CACHE_LIMIT / 8 * 7
            && let Some(key) = keys.pop()
        {
            self.blocks.remove(&key);
            self.bytes -= key.0;
        }
    }
}

/// Memory from the system, which dropping gives back.
struct Raw {
    start: NonNull<u8>,
    capacity: usize,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

/// Fresh pages of zeros, to be given back with `munmap`.
fn map(len: usize) -> Option<NonNull<u8>> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping touches no existing memory.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

impl Raw {
    /// Zeroed memory. It does not draw on the reserve, since its failure can be reported.
    fn allocate(capacity: usize) -> Option<Raw> {
        if capacity < MAPPED || is_exact() {
            // SAFETY: a capacity is never zero.
            let start = unsafe { System.alloc_zeroed(Layout::from_size_align(capacity, ALIGN).ok()?) };
            return Some(Raw { start: NonNull::new(start)?, capacity });
        }
        let start = map(capacity)?;
        #[cfg(target_os = "linux")]
        // SAFETY: advice on the mapping just made; a refusal is harmless.
        unsafe {
            libc::madvise(start.as_ptr().cast(), capacity, libc::MADV_HUGEPAGE)
        };
        Some(Raw { start, capacity })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // SAFETY: each branch undoes the call that `allocate` made for this capacity.
        unsafe {
            if self.capacity < MAPPED || is_exact() {
                System.dealloc(self.start.as_ptr(), Layout::from_size_align_unchecked(self.capacity, ALIGN));
            } else {
                libc::munmap(self.start.as_ptr().cast(), self.capacity);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_zeroed_even_when_reused() {
        for len in [0, 1, 64, 65, 4096, 4097, 100_000, 3 << 20] {
            Block::new(len).unwrap().fill(7);
            let block = Block::zeroed(len).unwrap();
            assert_eq!((block.len(), block.as_ptr().addr() % ALIGN), (len, 0));
            assert!(block.iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn the_cache_returns_the_block_freed_last() {
        let mut cache = Cache { blocks: BTreeMap::new(), bytes: 0, clock: 0 };
        let [first, last] = [(); 2].map(|()| Raw::allocate(8192).unwrap());
        let start = last.start;
        cache.keep(first);
        cache.keep(last);
        assert!(cache.take(16384).is_none());
        assert_eq!(cache.take(8192).unwrap().start, start);
    }

    #[test]
    fn impossible_sizes_are_errors() {
        for len in [1 << 60, usize::MAX] {
            assert_eq!(Block::new(len).err(), Some(OutOfMemory(len)));
        }
    }
}
