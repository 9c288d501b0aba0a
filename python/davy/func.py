"""Modules as functions of their weights. The function transforms, such as `vmap`, are unsupported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from davy import Tensor
from davy.nn import Module
from davy.nn.utils import stateless

__all__ = ["functional_call"]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the tensors of one dict, or of several, in place of its own."""
    given = parameter_and_buffer_dicts
    if not isinstance(given, dict):
        if not isinstance(given, Sequence) or not all(isinstance(part, Mapping) for part in given):
            raise ValueError(
                f"functional_call: expected a dict or a sequence of dicts, not {type(given).__name__}"
            )
        counts = Counter(name for part in given for name in part)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"functional_call: {repeated} are in more than one dict")
        given = {name: tensor for part in given for name, tensor in part.items()}
    return stateless.functional_call(module, given, args, kwargs, tie_weights=tie_weights, strict=strict)
