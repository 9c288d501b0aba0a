"""Requests that only a GPU needs: the CPU is deterministic, and multiplies float32 in full precision."""

import warnings
from types import SimpleNamespace

from davy import _C

_PRECISIONS = ("highest", "high", "medium")
_DEBUG_MODES = ("default", "warn", "error")
_asked = SimpleNamespace(
    deterministic=False, warn_only=False, precision="highest", interop_threads=1, warn_always=False
)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Has XLA compile for repeatable results on a GPU. On the CPU every op is deterministic anyway."""
    if bool(mode) != _asked.deterministic and _C._xla_is_running():
        _C._xla_sync(False)
    _asked.deterministic, _asked.warn_only = bool(mode), bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return _asked.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return _asked.warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """As `use_deterministic_algorithms`: 0 or "default" is off, 1 or "warn" warns, 2 or "error" is on."""
    if debug_mode not in (*_DEBUG_MODES, *range(len(_DEBUG_MODES))):
        raise RuntimeError(
            f"set_deterministic_debug_mode: {debug_mode!r} is none of {_DEBUG_MODES} or 0 to 2"
        )
    use_deterministic_algorithms(debug_mode not in (0, "default"), warn_only=debug_mode in (1, "warn"))


def get_deterministic_debug_mode() -> int:
    """The request for determinism, as `set_deterministic_debug_mode` numbers it."""
    return 0 if not _asked.deterministic else 1 if _asked.warn_only else 2


def set_warn_always(b: bool, /) -> None:
    """Records the request. davy raises a warning every time, and Python's filters choose what is shown."""
    if not isinstance(b, bool):
        raise RuntimeError(f"set_warn_always: a bool is needed, not {type(b).__name__}")
    _asked.warn_always = b


def is_warn_always_enabled() -> bool:
    """What `set_warn_always` was last given."""
    return _asked.warn_always


def set_flush_denormal(mode: bool) -> bool:
    """Whether subnormal numbers can be flushed to zero. They cannot, so nothing changes."""
    return False


def set_float32_matmul_precision(precision: str) -> None:
    """Records the least precision that is acceptable. Only a GPU uses less than the highest."""
    if precision in _PRECISIONS:
        _asked.precision = precision
    else:
        message = f"set_float32_matmul_precision: {precision!r} is none of {_PRECISIONS}, so nothing changes"
        warnings.warn(message, stacklevel=2)


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return _asked.precision


def set_num_interop_threads(count: int, /) -> None:
    """Records the request. davy has one pool, whose size `set_num_threads` chooses."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads: the count must be positive, but got {count}")
    _asked.interop_threads = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given."""
    return _asked.interop_threads
