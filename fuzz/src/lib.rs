//! What the targets share. `fuzz/README.md` says how to run them.

pub mod mutate;
pub mod programs;

use davy_core::{Error, ErrorKind};
use rlimit::Resource;

/// Inputs have at most some kilobytes, so only a size that nothing backs can use this up.
const MEMORY: u64 = 512 << 20;

/// Makes a large allocation fail. libFuzzer's own limit needs a sanitizer, and misses mapped memory.
pub fn limit_memory() {
    Resource::DATA.set(MEMORY, MEMORY).expect("a limit can be lowered");
    davy_core::kernels::pool::set_threads(1);
}

/// A parser may refuse its input for any reason but a lack of memory.
pub fn accepted<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::OutOfMemory, "{error}")).ok()
}
