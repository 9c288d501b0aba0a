"""Calls taken from the samples of PyTorch's operator database, in a form that either framework can make."""

import dataclasses
import functools
import itertools

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name


class NotPortable(Exception):
    """An argument that davy has nothing like, such as a sparse tensor."""


def leaves(nested):
    if isinstance(nested, dict):
        nested = list(nested.values())
    return (
        [leaf for item in nested for leaf in leaves(item)] if isinstance(nested, list | tuple) else [nested]
    )


def mapped(change, nested):
    if isinstance(nested, dict):
        return {key: mapped(change, item) for key, item in nested.items()}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(mapped(change, item) for item in nested)
    return change(nested)


def _twin_tensor(lib, tensor):
    """A copy with the same strides, over a copy of the whole storage."""
    if tensor.layout != torch.strided or not tensor.is_cpu or tensor.dtype == torch.complex32:
        raise NotPortable
    own = tensor.detach().resolve_conj().resolve_neg()
    memory = own.as_strided([own.untyped_storage().nbytes() // own.itemsize], [1], 0)
    if own.dtype == torch.bfloat16:
        copy = lib.from_numpy(memory.float().numpy()).bfloat16()
    else:
        copy = lib.from_numpy(np.array(memory.numpy()))
    view = copy.as_strided(tuple(own.shape), own.stride(), own.storage_offset())
    return view.detach().requires_grad_(tensor.requires_grad)


def _twin(lib, value):
    if isinstance(value, torch.Tensor):
        return _twin_tensor(lib, value)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(lib, str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return lib.device(str(value))
    if isinstance(value, slice):
        return slice(*(_twin(lib, part) for part in (value.start, value.stop, value.step)))
    if dataclasses.is_dataclass(value):
        fields = {field.name: _twin(lib, getattr(value, field.name)) for field in dataclasses.fields(value)}
        return getattr(lib.nn, type(value).__name__)(**fields)
    if callable(value):
        raise NotPortable
    return value


@dataclasses.dataclass
class Call:
    name: str
    args: tuple
    kwargs: dict

    def tensors(self):
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor)]

    def changed(self, change, first_only=False):
        """The call with `change` made to its tensors, or only to those of its first argument."""

        def one(value):
            if not isinstance(value, torch.Tensor):
                return value
            return change(value.detach()).requires_grad_(value.requires_grad)

        if first_only:
            return Call(self.name, (*mapped(one, self.args[:1]), *self.args[1:]), self.kwargs)
        return Call(self.name, *mapped(one, (self.args, self.kwargs)))

    def for_framework(self, lib):
        """The function, its own copies of the arguments, and those of them that need a gradient."""
        args, kwargs = mapped(functools.partial(_twin, lib), (self.args, self.kwargs))
        tracked = [x for x in leaves((args, kwargs)) if isinstance(x, lib.Tensor) and x.requires_grad]
        lib.default_generator.manual_seed(0)
        return functools.reduce(getattr, self.name.split("."), lib), args, kwargs, tracked

    def __str__(self):
        def form(value):
            return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else value

        return f"{self.name}{mapped(form, (*self.args, self.kwargs))}".replace("torch.", "").replace("'", "")


class _Listener(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.heard = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.heard.append((func, args, kwargs or {}, result))
        return result


def _call_of(entry, sample):
    """Many entries wrap their op, so this listens for the call whose result the wrapper gives."""
    if not entry.name.startswith("masked."):
        with _Listener() as listener:
            result = entry(sample.input, *sample.args, **sample.kwargs)
        for function, args, kwargs, own in reversed(listener.heard):
            name = resolve_name(function) or ""
            if own is result and entry.name.rpartition(".")[2].strip("_") in name:
                # PyTorch knows `mm` by the name of its sparse twin.
                return Call(
                    name.removeprefix("torch.").removeprefix("functional.").replace("spmm", "mm"),
                    args,
                    kwargs,
                )
    is_function = entry.name.partition(".")[0] in vars(torch) and not entry.name.startswith("__")
    return Call(
        entry.name if is_function else f"Tensor.{entry.name}", (sample.input, *sample.args), sample.kwargs
    )


def calls(entry, dtype, count, tracked=False):
    """Up to `count` calls, spread over the entry's first small samples."""
    if dtype not in entry.dtypes:
        return []
    torch.default_generator.manual_seed(1)
    made = itertools.islice(
        entry.sample_inputs_func(entry, "cpu", dtype, tracked and entry.supports_autograd), 24
    )
    small = [one for one in made if not isinstance(one.input, torch.Tensor) or one.input.numel() < 5000]
    if len(small) > count:
        small = [small[round(step * (len(small) - 1) / count)] for step in range(1, count + 1)]
    found = []
    for sample in small:
        try:
            found.append(_call_of(entry, sample))
        except Exception:
            continue  # PyTorch refuses its own sample
    return found
