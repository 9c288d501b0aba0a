import random

import numpy as np
import pytest
from oracle import FLOATS, INTEGERS, check, check_meta, check_raises, values

import davy


def call(name, *args, **options):
    return lambda torch, x: getattr(torch.nn.functional, name)(x, *args, **options)


def check_all(program, shape):
    def cubed(torch, x):
        result = program(torch, x)
        y, *indices = result if isinstance(result, tuple) else [result]
        return [y * y * y, *indices]

    check(cubed, values(*shape), order=2)
    check(program, values(*shape, dtype="float32"))
    check_meta(program, values(*shape))


def random_windows(seed):
    rng, rank = random.Random(seed), 1 + seed % 3
    kernel = [rng.randint(1, 3) for _ in range(rank)]
    options = {
        "kernel_size": kernel,
        "stride": [rng.randint(1, 4) for _ in kernel] if seed % 4 else kernel,
        "padding": [rng.randint(0, size // 2) for size in kernel],
        "ceil_mode": rng.random() < 0.5,
    }
    shape = (*rng.choice([(1,), (3,), (2, 9)]), *(rng.randint(5, 11) for _ in kernel))
    return rng, rank, options, shape


@pytest.mark.parametrize("seed", range(24))
def test_max_pool(seed):
    rng, rank, options, shape = random_windows(seed)
    options.update(dilation=rng.randint(1, 2), return_indices=rng.random() < 0.5)
    check_all(call(f"max_pool{rank}d", **options), shape)


@pytest.mark.parametrize("seed", range(24))
def test_avg_pool(seed):
    rng, rank, options, shape = random_windows(seed)
    if rank > 1:
        options["divisor_override"] = rng.choice([None, None, -7])
    check_all(call(f"avg_pool{rank}d", count_include_pad=rng.random() < 0.5, **options), shape)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((3, 10), 4), ((2, 3, 5), 7), ((2, 3, 7, 9), (3, None)), ((2, 3, 7, 9), 1), ((2, 5, 6, 7), (2, 6, 3))],
)
def test_adaptive_pools(shape, size):
    rank = len(size) if isinstance(size, tuple) else max(len(shape) - 2, 1)
    check_all(call(f"adaptive_avg_pool{rank}d", size), shape)
    check_all(call(f"adaptive_max_pool{rank}d", size), shape)
    check_all(call(f"adaptive_max_pool{rank}d", size, return_indices=True), shape)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ties_nans_and_infinities(dtype):
    x = np.random.default_rng(0).choice([0, 0, 0, 1, 1, -np.inf, -np.inf, np.nan], (2, 5, 9, 8)).astype(dtype)
    check(call("max_pool2d", (2, 1), 1, (1, 0), return_indices=True), x)
    check(call("max_pool2d", 3, 2), x, order=0)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_types(dtype):
    def converted(program):
        return lambda torch, x: program(torch, x.to(getattr(torch, dtype)))

    x = values(2, 3, 6, 7, dtype="int64")
    check(converted(call("max_pool2d", 3, 2, 1, return_indices=True)), x)
    (check if dtype in [*FLOATS, "int64"] else check_raises)(converted(call("avg_pool2d", 3, 2, 1)), x)


def test_strided_and_empty_tensors():
    check(lambda torch, x: torch.max_pool2d(x.permute(0, 3, 1, 2)[..., ::2], 2), values(2, 6, 8, 3))
    check(call("max_pool2d", 2), values(0, 3, 4, 4))
    check(call("avg_pool2d", 2), values(0, 3, 4, 4))
    check(call("adaptive_avg_pool2d", (0, 2)), values(1, 3, 4, 4), order=0)


def test_a_window_wholly_in_the_padding_has_no_index():
    x = davy.ones(1, 1, 1).requires_grad_()
    y, indices = davy.nn.functional.max_pool1d(x, 2, 1, 1, 2, return_indices=True)
    y.sum().backward()
    assert (y.item(), indices.item(), x.grad.item()) == (-np.inf, -1, 0)


def test_changed_indices_cannot_write_out_of_bounds():
    y, indices = davy.nn.functional.max_pool1d(davy.ones(1, 4).requires_grad_(), 2, return_indices=True)
    indices.numpy()[:] = 2**40
    with pytest.raises(RuntimeError, match="outside its plane"):
        y.sum().backward()


def test_vast_windows_cost_only_their_elements():
    x = davy.from_numpy(values(2, 3, 3, dtype="float32"))
    for size in [2**40, 2**62]:
        pooled = davy.max_pool2d(x, size, size, size // 2)
        assert pooled.flatten().tolist() == x.numpy().max(axis=(1, 2)).tolist()
    with pytest.raises(RuntimeError, match="does not fit"):
        davy.max_pool2d(x, 2**62, dilation=2**62)


@pytest.mark.parametrize(
    ("program", "shape", "message"),
    [
        (call("max_pool2d", 2), (4, 4), "3 dimensions, or 4"),
        (call("max_pool2d", 0), (1, 4, 4), "kernel_size"),
        (call("max_pool2d", (2, 2, 2)), (1, 4, 4), "kernel_size"),
        (call("max_pool2d", 2, 0), (1, 4, 4), "stride"),
        (call("max_pool2d", 3, 1, 2), (1, 4, 4), "half of the kernel"),
        (call("max_pool2d", 5), (1, 4, 4), "does not fit"),
        (call("max_pool2d", 2), (1, 0, 4, 4), "empty"),
        (call("avg_pool2d", 2, divisor_override=0), (1, 4, 4), "zero"),
        (call("adaptive_avg_pool2d", (2, -1)), (1, 4, 4), "negative"),
        (call("adaptive_avg_pool2d", (2, 2)), (4, 4), "dimensions"),
        (call("adaptive_max_pool2d", (2, -1)), (1, 4, 4), "negative"),
        (call("adaptive_max_pool2d", 2), (1, 0, 4), "empty"),
    ],
)
def test_refusals(program, shape, message):
    check_raises(program, values(*shape), match=message)
