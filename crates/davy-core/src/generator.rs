//! Sources of random numbers.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use davy_kernels::random::Engine;

use crate::Result;

/// A stream of random numbers, the same as PyTorch's on a CPU. Clones share the stream.
#[derive(Clone)]
pub struct Generator(Arc<Mutex<Engine>>);

thread_local! {
    static STAND_IN: RefCell<Option<Generator>> = const { RefCell::new(None) };
    /// Whether it stands in for every stream.
    static FOR_ALL: Cell<bool> = const { Cell::new(false) };
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator(Arc::new(Mutex::new(Engine::new(seed))))
    }

    /// The stream that ops use when they are given none. The system seeds it.
    pub fn global() -> &'static Generator {
        static GLOBAL: LazyLock<Generator> =
            LazyLock::new(|| Generator::new(getrandom::u64().unwrap_or_default()));
        &GLOBAL
    }

    /// What the lazy device's ops take their seeds from, in place of the global stream.
    #[doc(hidden)]
    pub fn of_device() -> &'static Generator {
        static OF_DEVICE: LazyLock<Generator> =
            LazyLock::new(|| Generator::new(getrandom::u64().unwrap_or_default()));
        &OF_DEVICE
    }

    pub fn manual_seed(&self, seed: u64) {
        self.between_ops(|engine| *engine = Engine::new(seed));
    }

    pub fn initial_seed(&self) -> u64 {
        self.between_ops(|engine| engine.seed())
    }

    /// The stream's position, in the format of PyTorch's `get_rng_state`.
    pub fn state(&self) -> Vec<u8> {
        self.between_ops(|engine| engine.to_bytes())
    }

    pub fn set_state(&self, state: &[u8]) -> Result<()> {
        let Some(restored) = Engine::from_bytes(state) else {
            bail!(Runtime, "set_state: these {} bytes are not the state of a generator", state.len());
        };
        self.between_ops(|engine| *engine = restored);
        Ok(())
    }

    /// `given`, or else the global stream.
    #[doc(hidden)]
    pub fn or_global(given: Option<&Generator>) -> Generator {
        given.unwrap_or_else(|| Generator::global()).clone()
    }

    #[doc(hidden)]
    pub fn is_global(&self) -> bool {
        Arc::ptr_eq(&self.0, &Generator::global().0)
    }

    /// Runs `body` with `to` standing in for the global stream, on this thread only.
    #[doc(hidden)]
    pub fn redirect_global<R>(to: &Generator, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Generator>);
        impl Drop for Restore {
            fn drop(&mut self) {
                STAND_IN.set(self.0.take());
            }
        }
        let _restore = Restore(STAND_IN.replace(Some(to.clone())));
        body()
    }

    /// As [`redirect_global`](Self::redirect_global), for every stream.
    #[doc(hidden)]
    pub fn redirect_all<R>(to: &Generator, body: impl FnOnce() -> R) -> R {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                FOR_ALL.set(self.0);
            }
        }
        let _restore = Restore(FOR_ALL.replace(true));
        Generator::redirect_global(to, body)
    }

    /// What stands in for the global stream on this thread, if anything does.
    #[doc(hidden)]
    pub fn stand_in() -> Option<Generator> {
        STAND_IN.with_borrow(Clone::clone)
    }

    /// For use inside a kernel only.
    #[doc(hidden)]
    pub fn draw<R>(&self, body: impl FnOnce(&mut Engine) -> R) -> R {
        davy_kernels::interrupt::unrepeatable();
        let stand_in = Generator::stand_in().filter(|_| self.is_global() || FOR_ALL.get());
        body(&mut stand_in.as_ref().unwrap_or(self).0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn between_ops<R: Send>(&self, body: impl FnOnce(&mut Engine) -> R + Send) -> R {
        crate::capture::catch_up();
        crate::host::detached(|| self.draw(body))
    }
}
