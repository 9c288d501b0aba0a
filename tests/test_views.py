import numpy as np
import pytest
from oracle import DTYPES, check, check_meta, check_raises, values

import davy

VIEWS = [
    lambda torch, x: x.view(4, -1),
    lambda torch, x: x.transpose(0, 2).reshape(2, 2, 6),
    lambda torch, x: x[:, ::2].view(2, 2, 2, 2),
    lambda torch, x: x.permute(2, 0, 1).flatten(1),
    lambda torch, x: x.unflatten(-1, (2, -1)).unsqueeze(1).squeeze(),
    lambda torch, x: x[:, :1].expand(5, -1, 3, 4),
    lambda torch, x: x.narrow(-1, -3, 2).select(0, 1).t(),
    lambda torch, x: x.diagonal(-1, 2, 1),
    lambda torch, x: x.unfold(2, 2, 1),
    lambda torch, x: x.as_strided((3, 3), (2, 5), 1),
    lambda torch, x: x.movedim((0, 1), (2, 0)).mT,
    lambda torch, x: x.chunk(2, 1)[1],
    lambda torch, x: x.split([1, 3], -1)[1].unbind(1)[2],
    lambda torch, x: x[1, None, ..., -3:100:2],
    lambda torch, x: x[:, 5:],
    lambda torch, x: x[torch.tensor(1), np.int64(2)],
]
COPIES = [
    lambda torch, x: torch.cat([x, x[:, :1] * 2, x.new_zeros(0)], 1),
    lambda torch, x: torch.cat([x.mT, x.mT.float()], -1),
    lambda torch, x: torch.stack([x, x * x], -1),
    lambda torch, x: (torch.vstack([x[0, 0], x[1]]), torch.hstack([x, x]), torch.dstack([x[0], x[1]])),
    lambda torch, x: (x.repeat(2, 1, 2, 1), x.tile((2,)), x.repeat_interleave(2, 1)),
    lambda torch, x: (x.flip(0, 2), x.roll(5), x.roll((1, -1), (1, 2))),
    lambda torch, x: (x.tril(), x.triu(1), x[0].diag(1), x[0, 0].diag(-1), x.diag_embed(), x[0].trace()),
    lambda torch, x: (*torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy"), *torch.broadcast_tensors(x, x[0])),
]


@pytest.mark.parametrize("program", VIEWS + COPIES)
def test_values_and_gradients(program):
    check(program, values(2, 3, 4), order=2, tolerance=1e-6)
    check_meta(program, values(2, 3, 4))


@pytest.mark.parametrize("program", VIEWS)
def test_views_have_pytorchs_strides_and_write_through(program):
    def write(torch, x):
        view = program(torch, x)
        view.fill_(7)
        strides = [stride for stride, size in zip(view.stride(), view.shape, strict=True) if size > 1]
        return x, strides, view.storage_offset(), view.is_contiguous()

    check(write, values(2, 3, 4), order=0)


@pytest.mark.parametrize("seed", range(10))
def test_a_view_exists_exactly_when_it_does_in_pytorch(seed):
    def program(torch, x):
        rng, seen = np.random.default_rng(seed), []
        for _ in range(50):
            y = x[:, :: rng.integers(1, 3), : rng.choice([1, 2, 4])].permute(*rng.permutation(4).tolist())
            shape, left = [], y.numel()
            while left > 1:
                shape.append(int(rng.choice([size for size in range(1, left + 1) if left % size == 0])))
                left //= shape[-1]
            try:
                seen.append(y.view(shape))
            except RuntimeError:
                seen.append(None)
        return seen

    check(program, values(2, 4, 4, 3), order=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_moves_and_converts(dtype):
    def program(torch, x):
        y = x.to(getattr(torch, dtype))
        return (
            y.t().contiguous(),
            torch.cat([y, y], 1),
            y[[2, 0]],
            [y.to(getattr(torch, other)) for other in DTYPES],
        )

    check(program, values(70, 131, low=0, high=100), order=0, tolerance=0)


def test_bytes_can_be_read_as_another_type():
    check(
        lambda torch, x: (x.view(torch.int64), x.view(torch.uint8)[:, 8:].view(torch.int16)),
        values(2, 3),
        order=0,
    )


def test_ops_that_change_nothing_return_the_same_object():
    x = davy.ones(2, 3)
    assert x.contiguous() is x.float() is x.to("cpu") is x.flatten(1) is x.add_(1) is x.t_() is x
    assert x.to("cpu", copy=True) is not x
    assert x.shape == (3, 2)


def test_resizing_keeps_the_elements_and_the_views():
    def program(torch, x):
        y = x.clone()
        view = y[1:]
        y.resize_(2, 50)[0, 1] = 5
        return y[0, :4], view, y.resize_(2).shape

    check(program, values(4), order=0)


def test_channels_last():
    def program(torch, x):
        y = x.contiguous(memory_format=torch.channels_last)
        return y, y.stride(), (y + 1).is_contiguous(memory_format=torch.channels_last), y.is_contiguous()

    check(program, values(2, 3, 4, 5))


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda torch, x: x.view(5, -1), r"view: the shape \[5, -1\].*6 elements"),
        (lambda torch, x: x.view(-1, -1), "-1"),
        (lambda torch, x: x.t().view(6), "hint: reshape"),
        (lambda torch, x: x.view(2**62, 2**62), "4611686018427387904"),
        (lambda torch, x: x.expand(-2, 2, 3), "-2"),
        (lambda torch, x: x.expand(2, 4), r"\[2, 4\]"),
        (lambda torch, x: x.transpose(0, 2), "from -2 to 1"),
        (lambda torch, x: x.permute(0, 0), "more than once"),
        (lambda torch, x: x.narrow(1, 2, 2), "size 3"),
        (lambda torch, x: x.as_strided((9,), (1,)), "past a storage of 6"),
        (lambda torch, x: x.as_strided((2,), (-1,), 3), "-1"),
        (lambda torch, x: x.split([1, 1], 1), "add up to 3"),
        (lambda torch, x: torch.cat([x, x.t()]), r"\[2, 3\] and \[3, 2\]"),
        (lambda torch, x: torch.stack([x, x[:1]]), "tensor 1"),
        (lambda torch, x: x.repeat(2**40, 2**40), "overflow"),
        (lambda torch, x: x.view(torch.complex128), "complex128"),
    ],
)
def test_refusals(program, match):
    check_raises(program, values(2, 3), match=match)


def test_the_base_of_a_view_is_the_very_object():
    def program(torch):
        x = torch.ones(2, 3)
        views = [x[0], x.T, x.view(6)[1:], torch.narrow(x, 1, 0, 1), *x.split(1), *x, x.reshape(3, 2).t()]
        return [view._base is x for view in views], [y._base is None for y in (x, x + 1, x[[0]], x.detach())]

    check(program)


@pytest.mark.parametrize("name", ["atleast_1d", "atleast_2d", "atleast_3d"])
def test_atleast(name):
    def program(torch, *tensors):
        atleast = getattr(torch, name)
        return *map(atleast, tensors), *atleast(*tensors), *atleast(tensors[:1])

    check(program, values(), values(2), values(2, 3), values(2, 3, 1, 2))


def test_flipping_nothing_takes_no_memory():
    check(lambda torch: tuple(torch.zeros(2**50, 0).flip(0).shape))
