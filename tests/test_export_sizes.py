"""One exported program gives eager mode's values and gradients at every size."""

import math

import numpy as np
import pytest
from oracle import assert_same, values

import davy
from davy import nn
from davy.export import Dim, export
from davy.export._record import record
from davy.nn import functional as F

N, M = Dim("n"), Dim("m")


def tensor(*shape, **options):
    return davy.from_numpy(values(*shape, **options))


def with_gradients(function, weights=()):
    def both(*inputs):
        leaves = [x.detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
        results = function(*leaves)
        results = list(results) if isinstance(results, (tuple, list)) else [results]
        tracked = [y.sin().sum() for y in results if isinstance(y, davy.Tensor) and y.requires_grad]
        leaves = [x for x in (*leaves, *weights) if x.requires_grad]
        return results, davy.autograd.grad(sum(tracked), leaves, materialize_grads=True) if tracked else None

    return both


def written(x):
    y = davy.zeros(x.shape[0] + 2, 6, dtype=x.dtype)
    y[1:-1] = x
    y[0] = x.shape[0]
    y[x.shape[0]] += 1
    y *= x.shape[0]
    return y


def counted(x):
    count = (x > 0).sum().item()
    return davy.ones(count + 1) * count, x.flatten()[:count], count


FUNCTIONS = {
    "views": lambda x: (x.view(-1), x.t().reshape(3, -1), x.view(x.size(0), 2, 3).transpose(0, 1).flatten(1)),
    "slices": lambda x: (x[1:] - x[:-1], x[::2], x[: x.shape[0] // 2], x[-3:], x[2:5, 1], x[1:][1:][:-1]),
    "joins": lambda x: (davy.cat([x, x[:1]]), davy.stack([x, x], 1), *x.chunk(2, 1), x.repeat(2, 1)),
    "split": lambda x: x.split([x.shape[0] // 3, x.shape[0] - x.shape[0] // 3]),
    "operands": lambda x: (
        x / x.shape[0],
        x.numel() - x,
        x * (x.shape[0] + 1) ** -0.5,
        x.clamp(max=x.size(0)),
    ),
    "promotion": lambda x: (
        x.int().sum(dtype=davy.int32) * x.size(0),
        x.float().sum() * (x.size(0) / 3),
        x.long() * (0.5 * x.size(0)),
        (x > 0) + x.size(0),
        x.half() * (x.size(0) + 2049),
    ),
    "factories": lambda x: (
        davy.arange(x.size(0)),
        davy.arange(x.size(0), 2 * x.size(0) + 3, 2, dtype=x.dtype),
        davy.arange(x.size(0), 0, -1),
        davy.full((x.size(0), 2), x.size(0)),
        davy.tensor(x.size(0)),
        davy.tensor([x.size(0), 2, x.size(0) / 2]),
        davy.ones(math.ceil(x.size(0) / 3), math.floor(x.size(0) / 2)),
        davy.eye(x.size(0)),
        x.new_ones(davy.Size([x.size(0), x.size(0)])).tril(),
    ),
    "numbers": lambda x: (
        x.shape,
        x.t().stride()[0],
        divmod(x.size(0), 4),
        davy.sym_min(x.size(0), 2),
        -x.numel(),
    ),
    "writes": written,
    "reductions": lambda x: (
        x.sum(0),
        x.mean(1),
        x.cumsum(0),
        x.logsumexp(1),
        x.amax(1),
        x.var(1),
        x.norm(dim=1),
    ),
    "products": lambda x: (x @ x.t(), x.t() @ x, davy.einsum("ij,kj->ik", x, x).softmax(-1)),
    "order": lambda x: (*x.sort(0), *x.topk(2), x.flip(0), x.argmax(1), x.gather(1, x.argsort(1))),
    "padding": lambda x: (F.pad(x, (1, 0, 2, 1)), F.layer_norm(x, (6,)), F.normalize(x)),
    "roll": lambda x: (x.roll(2, 0), x.roll(1, 1), x.diff(dim=0), x.diagonal()),
    "masks": lambda x: (x[x > 0], x[x[:, 0] > 0], x.masked_select(x < 1), *davy.where(x > 0)),
    "sizes from data": lambda x: (
        x.sum(0).expand((x > 0).nonzero().shape[0], 6) * 2,
        davy.cat([x[x > 0], x[x < -1]]).view(1, -1)[:, 1:],
        x[x > 0][x[x > 0] > 1].sum(),
    ),
    "item": counted,
}


@pytest.mark.parametrize("example", [1, 5])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_size_matches_eager(name, example):
    function = with_gradients(FUNCTIONS[name])
    run = record(function, (tensor(example, 6),), None, [[{0: N}]]).module()
    for size in (0, 1, 2, 7):
        assert_same(run(tensor(size, 6)), function(tensor(size, 6)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 8), nn.Parameter(davy.randn(16, 8))
        self.mix, self.norm, self.heads = (
            nn.Linear(8, 24),
            nn.LayerNorm(8),
            nn.MultiheadAttention(8, 2, batch_first=True),
        )

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.norm(self.words(tokens) + self.places[:length])
        q, k, v = (part.view(batch, length, 2, 4).transpose(1, 2) for part in self.mix(x).split(8, 2))
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape)
        x = F.gelu(self.heads(x, x, x)[0])
        return F.cross_entropy(x.flatten(0, 1), tokens.view(-1) % 8)


def convolutions():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(4, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4, 3)).eval()


@pytest.mark.parametrize("dtype", [davy.float32, davy.float64])
@pytest.mark.parametrize(
    ("make", "batch", "shapes"),
    [
        (Attention, lambda n, m, _: tensor(n, m, dtype="int64", low=0), {0: N, 1: M}),
        (
            convolutions,
            lambda n, m, dtype: tensor(n, 2, m + 3, 2 * m + 4).to(dtype),
            {0: N, 2: M + 3, 3: Dim("w")},
        ),
    ],
)
def test_models_match_eager(make, batch, shapes, dtype):
    davy.manual_seed(0)
    model = make().to(dtype)
    step = with_gradients(model, list(model.parameters()))
    forward = export(model, (batch(2, 5, dtype),), dynamic_shapes=[shapes]).module()
    both = record(step, (batch(2, 5, dtype),), None, [[shapes]], module=model).module()
    for sizes in [(1, 1), (3, 16), (0, 4), (1, 6)]:
        x = batch(*sizes, dtype)
        assert_same([forward(x), both(x)], [model(x), step(x)], 1e-3 if dtype is davy.float32 else None)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_of_views_and_writes(seed):
    def program(x, w):
        rng = np.random.default_rng(seed)
        views = [x * 1.5]
        for _ in range(12):
            view = views[rng.integers(len(views))]
            dim = int(rng.integers(view.ndim))
            size, scale, before = view.shape[dim], w[int(rng.integers(3))], (slice(None),) * dim
            parts = [slice(1, None), slice(-1), slice(None, None, 2), slice(size // 2, None), slice(-2, None)]
            part = view[(*before, parts[rng.integers(len(parts))])]
            match rng.integers(9):
                case 0 | 1:
                    views.append(part)
                case 2:
                    views.append(view.transpose(0, dim).unsqueeze(dim))
                case 3:
                    part.add_(scale * scale + size)
                case 4:
                    view.copy_(view.clone().tanh() * scale)
                case 5:
                    part.zero_()
                case 6:
                    views.append(view[view > 0] * scale)
                case 7:
                    views.append(davy.cat([view, part], dim).view(-1))
                case _:
                    views.append(view.clone() * scale + view.sum(dim, keepdim=True))
        return [view * 1 for view in views]

    function = with_gradients(program)
    run = record(function, (tensor(4, 3, 5), tensor(3)), None, [[{0: N, 2: M}, None]]).module()
    for n, m in [(0, 2), (1, 1), (3, 0), (2, 7), (5, 4)]:
        assert_same(run(tensor(n, 3, m), tensor(3)), function(tensor(n, 3, m), tensor(3)))


def test_sizes_take_shifts_and_masks():
    def function(x):
        n = x.shape[0]
        return davy.ones(n << 2), davy.ones(n >> 1), davy.ones(n & 3), x * (n / 2 // 1 + n / 3 % 1)

    program = record(function, (tensor(3),), None, ({0: N},)).module()
    for n in (0, 1, 7):
        assert_same(program(tensor(n)), function(tensor(n)))
