//! The one flag that sends calls the long way: past overrides, autocast and the profiler.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use davy_core::profile;
use davy_core::schema::{Schema, Value};

use crate::{autocast, profiler};

static WATCHES: AtomicUsize = AtomicUsize::new(0);

/// While one lives, on any thread, every call looks whether something applies to it.
pub struct Watch(());

impl Watch {
    pub fn begin() -> Watch {
        WATCHES.fetch_add(1, Relaxed);
        Watch(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHES.fetch_sub(1, Relaxed);
    }
}

#[inline(always)]
pub fn is_on() -> bool {
    WATCHES.load(Relaxed) != 0
}

/// Runs an op whose arguments have been read. One that writes to `out` keeps its types.
#[inline(never)]
pub fn run(name: &str, schema: &Schema, values: &[Value], has_out: bool) -> davy_core::Result<Value> {
    let begin = || profile::span_with(&|| profiler::event_name(name, schema), &|| profiler::shapes(values));
    let _span = profile::is_on_anywhere().then(begin);
    let cast = if has_out { None } else { autocast::cast(name, schema, values)? };
    (schema.run)(cast.as_deref().unwrap_or(values))
}
