"""Modules that learn their sizes from their first input, or from a state dict."""

from typing import Any

from davy import Tensor
from davy.nn.parameter import is_lazy

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin:
    """Calls `initialize_parameters` before the first `forward`, then turns into `cls_to_become`, if set."""

    cls_to_become: type | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Pickles name these attributes and both methods.
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Gets the arguments of the first call, and must `materialize` every uninitialised member."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        """Whether any of the module's own parameters and buffers still lacks a shape."""
        return bool(self._shapeless())

    def _shapeless(self: Any) -> dict[str, Any]:
        return {
            name: tensor for name, tensor in (self._parameters | self._buffers).items() if is_lazy(tensor)
        }

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, tensor in self._shapeless().items():
            if isinstance(given := state_dict.get(prefix + name), Tensor) and not is_lazy(given):
                tensor.materialize(given.shape)

    def _infer_parameters(
        self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> None:
        module.initialize_parameters(*args, **kwargs or {})
        if left := list(module._shapeless()):
            raise RuntimeError(f"{type(module).__name__}.initialize_parameters() left {left} without a shape")
        for handle in ("_initialize_hook", "_load_hook"):
            vars(module).pop(handle).remove()
        if module.cls_to_become is not None:
            module.__class__ = module.cls_to_become
