"""ResNet-50 and GPT-2 as plain PyTorch programs, each giving one training step on a device."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import Block, Step, Wrap, conv_norm, training

Parts = tuple[nn.Module, Tensor, Tensor, Callable[..., torch.optim.Optimizer]]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(conv_norm(inputs, width, 1, 1), nn.ReLU(True)),
            *(conv_norm(width, width, 3, stride), nn.ReLU(True)),
            conv_norm(width, 4 * width, 1, 1),
        )
        self.skip = nn.Identity() if inputs == 4 * width else conv_norm(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


def resnet50(small: bool) -> Parts:
    rows, side, base, depths = (8, 32, 8, [1, 2]) if small else (64, 224, 64, [3, 4, 6, 3])
    layers, channels = [conv_norm(3, base, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], base
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(channels, base << stage, 2 if stage and not block else 1))
            channels = 4 * base << stage
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    images, labels = torch.randn(rows, 3, side, side), torch.randint(1000, (rows,))
    return model, images, labels, lambda parameters: torch.optim.SGD(parameters, 1e-3, momentum=0.9)


class Gpt2(nn.Module):
    def __init__(self, words: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(words, width) * 0.02)
        self.places = nn.Parameter(torch.randn(length, width) * 0.01)
        self.blocks = nn.ModuleList(Block(width, heads, causal=True) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, self.words) + self.places
        for block in self.blocks:
            x = block(x, None)
        return F.linear(self.norm(x), self.words).flatten(0, 1)


def gpt2(small: bool) -> Parts:
    rows, words, length, *sizes = (2, 256, 16, 32, 2, 1) if small else (8, 50257, 1024, 768, 12, 12)
    tokens, labels = torch.randint(words, (2, rows, length))
    model = Gpt2(words, length, *sizes)
    return model, tokens, labels.flatten(), lambda parameters: torch.optim.AdamW(parameters, 3e-4)


def step_of(case: str, device: str, small: bool, wrap: Wrap) -> Step:
    """`case` is such as "gpt2/bfloat16". Weights and data are drawn on the CPU, so all sides agree."""
    name, dtype = case.split("/")
    torch.manual_seed(0)
    model, inputs, labels, make_optimizer = {"resnet50": resnet50, "gpt2": gpt2}[name](small)
    optimizer = make_optimizer(model.to(device).parameters())
    model, inputs, labels = wrap(model), inputs.to(device), labels.to(device)

    def loss() -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
            return F.cross_entropy(model(inputs), labels)

    return training(optimizer, loss)
