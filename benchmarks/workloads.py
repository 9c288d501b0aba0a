"""Plain PyTorch programs, each returning one step to be timed. A seed gives both frameworks their data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], Tensor]
Wrap = Callable[[Any], Any]
WORKLOADS: dict[str, Callable[[Wrap], Step]] = {}


def workload(build: Callable[[Wrap], Step]) -> Callable[[Wrap], Step]:
    def seeded(wrap: Wrap) -> Step:
        torch.manual_seed(0)
        return build(wrap)

    WORKLOADS[build.__name__] = seeded
    return build


def training(optimizer: torch.optim.Optimizer, loss_of: Step) -> Step:
    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss

    return step


def inference(wrap: Wrap, model: nn.Module, *inputs: Tensor) -> Step:
    model = wrap(model.eval())

    def step() -> Tensor:
        with torch.inference_mode():
            return model(*inputs)

    step.model, step.inputs = model, inputs
    return step


def actor() -> nn.Module:
    def stage(inputs: int, outputs: int, activation: nn.Module) -> list[nn.Module]:
        return [nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs), activation]

    return nn.Sequential(*stage(3, 400, nn.ReLU()), *stage(400, 300, nn.ReLU()), *stage(300, 1, nn.Tanh()))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, past: Tensor | None) -> Tensor:
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.project(x).chunk(3, 2)
        )
        if past is not None:
            k, v = torch.cat([past, k], 2), torch.cat([past, v], 2)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(
        self, vocabulary: int, width: int, heads: int, layers: int, outputs: int, causal: bool
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads, causal) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs, bias=False))

    def forward(self, tokens: Tensor, past: Tensor | None = None) -> Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, past)
        return self.head(x)


def conv_norm(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), nn.ReLU(True), conv_norm(outputs, outputs, 3, 1)
        )
        self.skip = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


def resnet(stem: list[nn.Module], widths: list[int], classes: int) -> nn.Module:
    outputs = [width for width in widths for _ in range(2)]
    blocks = map(Residual, [widths[0], *outputs], outputs)
    return nn.Sequential(
        *stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    )


@workload
def tiny_ops(wrap: Wrap) -> Step:
    a, b = torch.randn(4, 4), torch.randn(4, 4)
    return lambda: ((a + b) * 2.0).relu().t()[1:3].sum(dim=0).unsqueeze(0) @ b


@workload
def tiny_autograd(wrap: Wrap) -> Step:
    w, x = torch.randn(16, requires_grad=True), torch.randn(16)

    def step() -> Tensor:
        y = x
        for _ in range(10):
            y = torch.tanh(y * w + 0.1)
        return torch.autograd.grad(y.sum(), w)[0]

    return step


@workload
def actor_infer(wrap: Wrap) -> Step:
    return inference(wrap, actor(), torch.randn(1, 3))


@workload
def actor_train(wrap: Wrap) -> Step:
    model, left, right, sign = (
        wrap(actor()),
        torch.randn(64, 3),
        torch.randn(64, 3),
        torch.randn(64, 1).sign(),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
    return training(optimizer, lambda: F.margin_ranking_loss(model(left), model(right), sign, margin=3.0))


@workload
def text_cnn_train(wrap: Wrap) -> Step:
    embed, conv = nn.Embedding(33256, 128), nn.Conv1d(128, 128, 3, padding=1)
    head = nn.Sequential(nn.Linear(128, 96), nn.Linear(96, 2))
    tokens, labels = torch.randint(33256, (32, 64)), torch.randint(2, (32,))
    optimizer = torch.optim.Adagrad(nn.ModuleList([embed, conv, head]).parameters(), lr=1e-5)
    model = wrap(lambda tokens: head(conv(embed(tokens).mT).tanh().amax(2)))
    return training(optimizer, lambda: F.cross_entropy(model(tokens), labels))


@workload
def bilstm_train(wrap: Wrap) -> Step:
    embed, lstm = nn.Embedding(8000, 128), nn.LSTM(128, 128, batch_first=True, bidirectional=True)
    head = nn.Sequential(nn.Linear(256, 96), nn.Tanh(), nn.Linear(96, 2))
    tokens, lengths, labels = (
        torch.randint(8000, (32, 50)),
        torch.randint(5, 51, (32,)),
        torch.randint(2, (32,)),
    )
    optimizer = torch.optim.Adagrad(nn.ModuleList([embed, lstm, head]).parameters(), lr=1e-5)

    def classify(tokens: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(embed(tokens), lengths, True, enforce_sorted=False)
        return head(torch.cat(lstm(packed)[1][0].unbind(), dim=1))

    model = wrap(classify)
    return training(optimizer, lambda: F.cross_entropy(model(tokens), labels))


@workload
def gpt_train(wrap: Wrap) -> Step:
    model, (tokens, targets) = (
        wrap(Transformer(65, 128, 4, 4, 65, causal=True)),
        torch.randint(65, (2, 12, 64)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return training(optimizer, lambda: F.cross_entropy(model(tokens).view(-1, 65), targets.view(-1)))


@workload
def resnet_train(wrap: Wrap) -> Step:
    model = wrap(resnet([conv_norm(3, 16, 3, 1), nn.ReLU()], [16, 32, 64], 10))
    images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    return training(optimizer, lambda: F.cross_entropy(model(images), labels))


@workload
def resnet18_infer(wrap: Wrap) -> Step:
    stem = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return inference(wrap, resnet(stem, [64, 128, 256, 512], 1000), torch.randn(1, 3, 224, 224))


@workload
def encoder_infer(wrap: Wrap) -> Step:
    return inference(wrap, Transformer(30522, 384, 12, 6, 2, causal=False), torch.randint(30522, (4, 128)))


@workload
def gpt_decode(wrap: Wrap) -> Step:
    model = Transformer(1000, 768, 12, 6, 50257, causal=False)
    return inference(wrap, model, torch.randint(1000, (1, 1)), torch.randn(1, 12, 128, 64))


@workload
def matmul_1024(wrap: Wrap) -> Step:
    a, b = torch.randn(2, 1024, 1024)
    return lambda: a @ b


@workload
def pointwise_chain(wrap: Wrap) -> Step:
    x, y = torch.randn(4096, 4096), torch.randn(4096)
    chain = wrap(lambda x, y: (torch.sigmoid(x * y + 1.0) * x).sum(dim=1))
    return lambda: chain(x, y)


@workload
def cat_and_transpose(wrap: Wrap) -> Step:
    parts = [torch.randn(2048, 1024) for _ in range(4)]
    return lambda: torch.cat(parts, dim=1).t().contiguous()
