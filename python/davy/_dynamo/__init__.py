"""The older homes of `davy.compiler`'s names, where libraries still look for them."""

from types import SimpleNamespace

from davy.compiler import disable, is_compiling, reset

__all__ = ["config", "disable", "is_compiling", "reset"]

# Limits on guards and recompiling, which davy's `compile` does not have.
config = SimpleNamespace(
    cache_size_limit=8, recompile_limit=8, capture_scalar_outputs=False, suppress_errors=False
)
