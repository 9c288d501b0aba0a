//! Work that makes many small objects, where one failed allocation would end the process.

use std::hint::black_box;

use davy_kernels::memory::OutOfMemory;

use crate::Result;

/// Asks the system for the memory of all the objects at once, and gives it back untouched.
#[inline]
pub fn require_room(objects: usize, bytes_each: usize) -> Result<()> {
    let bytes = objects.saturating_mul(bytes_each);
    if bytes > 1 << 20 {
        black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).map_err(|_| OutOfMemory(bytes))?;
    }
    Ok(())
}
