"""How each entry is tried. A trial is its name, a program of `(framework, call)`, and a call."""

import math

import numpy as np
import torch
from calls import calls, leaves

# Their values are unset, or drawn in a way of their own, so only types and shapes count.
UNSET = ("empty", "resize", "cauchy", "geometric", "log_normal", "rrelu", "fractional_max_pool")
# Their factors are unique only up to sign and order, so no gradient is either.
FACTORED = ("svd", "linalg.svd", "linalg.eig", "linalg.eigh", "linalg.eigvals")


def _gradients(lib, results, inputs, seed, create_graph=False):
    """Zeros where there is no gradient, since a framework may leave out what is always zero."""

    def weights(result):
        array = np.random.default_rng(seed).uniform(0.5, 1.5, tuple(result.shape))
        return lib.from_numpy(np.asarray(array * (1 + 0.5j) if result.is_complex() else array)).to(
            result.dtype
        )

    flowing = [y for y in leaves(results) if isinstance(y, lib.Tensor) and y.requires_grad]
    if not (flowing and inputs):
        return [lib.zeros_like(x) for x in inputs]
    return lib.autograd.grad(
        flowing, inputs, [*map(weights, flowing)], create_graph=create_graph, materialize_grads=True
    )


def plain(lib, call):
    function, args, kwargs, tracked = call.for_framework(lib)
    result = function(*args, **kwargs)
    return result, _gradients(lib, result, tracked, 0)


def second_order(lib, call):
    function, args, kwargs, tracked = call.for_framework(lib)
    results = leaves(function(*args, **kwargs))
    # Squared, so that even a linear op has its first derivative differentiated.
    squares = [y * y for y in results if isinstance(y, lib.Tensor) and y.requires_grad]
    return results, _gradients(lib, _gradients(lib, squares, tracked, 0, True), tracked, 1)


def in_place(lib, call):
    _, (first, *rest), kwargs, tracked = call.for_framework(lib)
    target = first.clone()
    is_itself = getattr(target, f"{call.name}_")(*rest, **kwargs) is target
    return target, is_itself, _gradients(lib, target, tracked, 0)


def method(lib, call):
    _, (first, *rest), kwargs, _ = call.for_framework(lib)
    return getattr(first, call.name)(*rest, **kwargs)


def into_out(lib, call):
    """davy writes to tensors with gaps. PyTorch fills some of those wrongly, so it gets dense ones."""
    function, args, kwargs, _ = call.for_framework(lib)
    result = function(*args, **kwargs)
    outs = [lib.ones(*y.shape, 1 if lib is torch else 2, dtype=y.dtype)[..., 0] for y in leaves(result)]
    lib.default_generator.manual_seed(0)
    function(*args, **kwargs | {"out": outs[0] if isinstance(result, lib.Tensor) else tuple(outs)})
    return outs


def under_autocast(lib, call):
    function, args, kwargs, _ = call.for_framework(lib)
    with lib.autocast("cpu"):
        results = leaves(function(*args, **kwargs))
    return [f"{y.dtype}{list(y.shape)}" for y in results if isinstance(y, lib.Tensor)]


def _with_gaps(tensor):
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


def _columns_first(tensor):
    backwards = [*reversed(range(tensor.dim()))]
    return tensor.permute(backwards).contiguous().permute(backwards)


def _emptied(call, dim):
    """No length in `dim` of the first tensor, nor in that of the others that are as long there."""
    length = call.tensors()[0].size(dim)
    return call.changed(lambda x: x.narrow(dim, 0, 0).clone() if x.dim() and x.size(dim) == length else x)


def _holding(call, *numbers):
    def spoil(tensor):
        copy = tensor.clone(memory_format=torch.contiguous_format)
        if copy.is_floating_point():
            places = copy.view(-1)[1 : len(numbers) + 1]
            places.copy_(torch.tensor(numbers[: len(places)]))
        return copy

    return call.changed(spoil, first_only=True)


def _layouts(entry, usual):
    for index, call in enumerate([] if "as_strided" in entry.name else usual):
        yield "gaps", plain, call.changed(_with_gaps)
        if index != 1:
            yield "transposed", plain, call.changed(_columns_first)
        if index:
            yield "0-d", plain, call.changed(lambda x: x.flatten()[0].clone() if x.numel() else x)
        if call.tensors() and call.tensors()[0].dim():
            yield "empty", plain, _emptied(call, 0)
            if index == 2:
                yield "empty", plain, _emptied(call, -1)


def _forms(entry):
    is_pointwise = type(entry).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")
    extremes = [math.inf, -math.inf, 0.0, -0.0] if is_pointwise else [-math.inf]
    for call in calls(entry, torch.float32, 2):
        # PyTorch lets an empty tensor of any type through.
        is_filled = all(tensor.numel() for tensor in call.tensors())
        if is_filled and (not is_pointwise or "." in entry.name or entry.name == "polar"):
            yield "autocast", under_autocast, call
            yield (
                "autocast",
                under_autocast,
                call.changed(lambda x: x.bfloat16() if x.dtype == torch.float32 else x),
            )
        if entry.supports_out:
            yield "out", into_out, call
        if entry.method_variant and "." not in call.name:
            yield "method", method, call
    for call in [] if entry.name.startswith(("linalg.", "fft.")) else calls(entry, torch.float32, 3)[:2]:
        yield "nan", plain, _holding(call, math.nan)
        yield "inf", plain, _holding(call, *extremes)


def trials(entry):
    tracked = entry.name not in FACTORED and not any(word in entry.name for word in UNSET)
    for name in ("float16", "bfloat16", "int32", "uint8", "complex64"):
        yield from ((name, plain, call) for call in calls(entry, getattr(torch, name), 2))
    # Gradients are compared in 64 bits, where rounding can neither hide nor fake a fault.
    complex_calls = calls(entry, torch.complex128, 2, tracked)
    real_calls = calls(entry, torch.float64, 3, tracked)
    yield from (("complex128", plain, call) for call in complex_calls)
    usual = real_calls or calls(entry, torch.float32, 3) or calls(entry, torch.int64, 3) or complex_calls
    yield from _layouts(entry, usual)
    yield from _forms(entry)
    if not (tracked and entry.supports_autograd):
        return
    for call in [*calls(entry, torch.float64, 2, True), *complex_calls[-1:]]:
        if entry.supports_gradgrad:
            yield "second", second_order, call
        if entry.inplace_variant and "." not in call.name:
            yield "in-place", in_place, call
