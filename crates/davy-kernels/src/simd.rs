//! Run-time choice of the instruction set.

use std::sync::LazyLock;

pub use fearless_simd;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// An instruction set that this CPU has. Only detection can make one.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

impl Level {
    /// Every level of this CPU, narrowest first.
    pub fn available() -> Vec<Level> {
        let cpu = fearless_simd::Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            cpu.as_sse2().map(Level::Sse2),
            cpu.as_avx2().map(Level::Avx2),
            cpu.as_avx512().map(Level::Avx512),
        ];
        #[cfg(target_arch = "aarch64")]
        let levels = [cpu.as_neon().map(Level::Neon)];
        levels.into_iter().flatten().collect()
    }

    /// The level that ops use: the one that `DAVY_SIMD` names if the CPU has it, or else the widest.
    #[inline]
    pub fn current() -> Level {
        static CHOSEN: LazyLock<Level> = LazyLock::new(|| {
            let levels = Level::available();
            let wanted = std::env::var("DAVY_SIMD").unwrap_or_default();
            let named = levels.iter().find(|level| level.name().eq_ignore_ascii_case(&wanted));
            *named.or(levels.last()).expect("every supported CPU has a baseline level")
        });
        *CHOSEN
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Level::Sse2(_) => "sse2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
        }
    }
}

/// Runs `work` with AVX2 if the current level has it. For loops that gain from wide vectors, but are not
/// worth a copy for each level. As under [`dispatch!`](crate::dispatch), only inlined code gains.
#[inline(always)]
pub fn with_wide_vectors<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(_) | Level::Avx512(_) = Level::current() {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: both of these levels include AVX2 and FMA.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Starts to fetch a cache line. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Compiles `body` once for each [`Level`] and runs the copy for `level`.
///
/// Only inlined code gets the level's instructions: mark what `body` calls `#[inline(always)]`, and
/// dispatch inside a pool task, not around it.
#[macro_export]
macro_rules! dispatch {
    ($level:expr, $simd:pat => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Sse2(token) => $crate::dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(token) => $crate::dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(token) => $crate::dispatch!(@with token, $simd => $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon(token) => $crate::dispatch!(@with token, $simd => $body),
        }
    };
    (@with $token:ident, $simd:pat => $body:expr) => {
        $crate::simd::fearless_simd::Simd::vectorize($token, #[inline(always)] || {
            let $simd = $token;
            $body
        })
    };
}
