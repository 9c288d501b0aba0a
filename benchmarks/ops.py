"""Times the ops that models and training loops use most, in their usual forms, on davy and on PyTorch.

Each is timed at a small size, at one that fits the cache, and at a large one.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from sweep import Case, Step, main

SIZES = {"small": (16, 64), "medium": (256, 512), "large": (4096, 2048)}

# What a case may name besides `r` and `c`, the rows and columns of its size. Each case has its own.
OPERANDS = {
    "side": "int((min(r, 512) * c / 32) ** 0.5)",
    "x": "floats(r, c)",
    "y": "floats(r, c, seed=1)",
    "z": "floats(r, c, seed=2)",
    "positive": "x.abs() + 0.5",
    "unit": "x.tanh() * 0.999",
    "chance": "x.sigmoid()",
    "row": "floats(c, seed=3)",
    "column": "floats(r, 1, seed=4)",
    "flipped": "floats(c, r, seed=5)",
    "flat": "x.flatten()",
    "target": "x.clone()",
    "leaf": "x.clone().requires_grad_()",
    "mask": "y > 0",
    "other_mask": "z > 0",
    "row_mask": "row > 0",
    "ints": "integers(1000, r, c)",
    "other_ints": "integers(1000, r, c, seed=1) + 1",
    "ids": "integers(r, r)",
    "order": "torch.randperm(r)",
    "labels": "integers(c, r)",
    "columns": "integers(c, c)",
    "picks": "integers(c, r, c)",
    "heads": "x.view(4, r // 4, 8, c // 8)",
    "images": "floats(max(1, r // 512), 32, side, side)",
    "pixels": "integers(256, 1, 3, 4 * side, 4 * side).byte()",
    "channels": "floats(32).abs()",
    "filters": "floats(32, 32, 3, 3) / 17",
    "tokens": "floats(r // 8, c // 2)",
    "weight": "floats(c // 2, c // 2, seed=1) / c**0.5",
    "bias": "floats(c // 2, seed=2)",
    "queries": "floats(1, 4, r // 8, 64)",
    "matrix": "floats(c // 4, c // 4) + c**0.5 * torch.eye(c // 4)",
    "definite": "matrix @ matrix.T",
    "parameters": "[torch.nn.Parameter(part.clone()) for part in x.chunk(8)]",
    "trained": "with_gradients(parameters, y.chunk(8))",
    "x_bf16": "x.bfloat16()",
    "y_bf16": "y.bfloat16()",
    "row_bf16": "row.bfloat16()",
    "x_f16": "x.half()",
    "y_f16": "y.half()",
    "x_f64": "x.double()",
    "y_f64": "y.double()",
    "row_f64": "row.double()",
    "int32s": "ints.int()",
    "bytes_": "ints.byte()",
}

# One case a line. `grad(y, x)` is the backward pass alone, and `step(...)` one step of an optimiser.
CASES = """
x + y
x + row
x + 1.0
x + flipped.T
target.add_(y, alpha=0.001)
ints + other_ints
x - column
x * y
x * column
x * 0.5
target.mul_(1.0)
x / positive
x / 8.0
-x
x.abs()
x.pow(2)
x.pow(3)
positive.sqrt()
positive.rsqrt()
x.exp()
positive.log()
x.sin()
x.cos()
x.erf()
x.tanh()
x.sigmoid()
x.relu()
F.gelu(x)
F.gelu(x, approximate="tanh")
F.silu(x)
grad(leaf.relu(), leaf)
grad(leaf.tanh(), leaf)
grad(leaf.sigmoid(), leaf)
grad(F.gelu(leaf), leaf)
grad(F.silu(leaf), leaf)
x.clamp(-1, 1)
torch.maximum(x, y)
x.addcmul(y, z, value=0.1)
x.addcdiv(y, positive, value=0.1)
x.lerp(y, 0.1)
x > 0
ints == other_ints
ints != 0
mask & other_mask
~mask
torch.where(mask, x, y)
x.masked_fill(mask, -1e9)
x.masked_fill(row_mask, -1e9)
x.triu(1)
x.sum()
x.sum(-1)
x.sum(0)
mask.sum()
x.mean()
x.mean(-1, keepdim=True)
images.mean((2, 3))
x.var(-1)
x.norm()
x.norm(dim=-1)
x.max()
x.max(-1)
x.amax(0)
x.argmax(-1)
mask.any()
mask.all(-1)
x.cumsum(-1)
ints.cumsum(-1)
x.topk(5)
x.sort(-1)
x.softmax(-1)
x.log_softmax(-1)
grad(leaf.softmax(-1), leaf)
F.cross_entropy(x, labels)
grad(F.cross_entropy(leaf, labels), leaf)
F.mse_loss(x, y)
F.dropout(x, 0.1)
torch.randn(r, c)
torch.rand(r, c)
torch.zeros(r, c)
torch.ones_like(x)
torch.arange(r * c)
target.fill_(1.0)
target.copy_(y)
x.clone()
x.T.contiguous()
heads.transpose(1, 2).contiguous()
row.expand(r, c).contiguous()
row.repeat(r, 1)
x.view(-1, 8).transpose(0, 1).unsqueeze(0)
x[:, 1:].chunk(2)
x.bfloat16()
x_bf16.float()
mask.float()
ints.float()
torch.cat([x, y])
torch.cat([x, y], -1)
torch.stack([x, y])
F.pad(images, (1, 1, 1, 1))
F.embedding(ids, x)
grad(F.embedding(ids, leaf), leaf)
x[ids]
x[mask]
x.index_select(1, columns)
x.gather(1, picks)
x.scatter_add(1, picks, y)
F.interpolate(images, scale_factor=2)
tokens @ weight
F.linear(tokens, weight, bias)
queries @ queries.mT
F.scaled_dot_product_attention(queries, queries, queries, is_causal=True)
F.layer_norm(x, (c,), row, row)
grad(F.layer_norm(leaf, (c,), row, row), leaf)
F.conv2d(images, filters, padding=1)
F.batch_norm(images, None, None, channels, channels, training=True)
F.max_pool2d(images, 2)
"""


@cache
def floats(torch: Any, *shape: int, seed: int = 0) -> Any:
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


@cache
def integers(torch: Any, end: int, *shape: int, seed: int = 0) -> Any:
    return torch.tensor(np.random.default_rng(seed).integers(end, size=shape))


def grad(torch: Any, output: Any, leaf: Any) -> Step:
    seed = floats(torch, *output.shape, seed=6)
    return lambda: torch.autograd.grad(output, leaf, seed, retain_graph=True)


def step(optimiser: Any) -> Step:
    return lambda: optimiser.step() or optimiser.param_groups[0]["params"]


def with_gradients(parameters: list[Any], gradients: list[Any]) -> list[Any]:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    return parameters


def prepare(expression: str, size: tuple[int, int], torch: Any) -> Step:
    names = {helper.__name__: partial(helper, torch) for helper in (floats, integers, grad)}
    scope = {"torch": torch, "F": torch.nn.functional, "r": size[0], "c": size[1], **names}
    scope |= {"step": step, "with_gradients": with_gradients}

    def define_operands(source: str) -> None:
        for name in compile(source, source, "eval").co_names:
            if name in OPERANDS and name not in scope:
                define_operands(OPERANDS[name])
                scope[name] = eval(OPERANDS[name], scope)

    define_operands(expression)
    return eval(expression if expression.startswith(("grad(", "step(")) else f"lambda: {expression}", scope)


def at_sizes(cases: str, sizes: Mapping[str, tuple[int, int]]) -> dict[str, Case]:
    lines = cases.strip().splitlines()
    return {f"{line}, {name}": partial(prepare, line, size) for name, size in sizes.items() for line in lines}


if __name__ == "__main__":
    main(at_sizes(CASES, SIZES), __doc__)
