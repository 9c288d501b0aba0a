"""Results too large for a cache are written by other stores than the rest."""

import numpy as np
import pytest
import torch
from oracle import assert_same, values

import davy

ROWS, COLUMNS = 4099, 3077


@pytest.fixture(scope="module")
def array():
    return np.random.default_rng(0).standard_normal((ROWS, COLUMNS), dtype=np.float32)


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, x: x * x[0] + 1,
        lambda lib, x: x[:, 1:] - x[:, :-1],
        lambda lib, x: x[:2100].double().neg(),
        lambda lib, x: x[:2100].expand(8, -1, -1) > 0,
        lambda lib, x: lib.add(x.view(-1)[3:], 2, out=x.new_zeros(x.numel())[1:-2])._base,
        lambda lib, x: x.clone(),
        lambda lib, x: lib.cat([x[:, :1001], x[:, 5:]], 1),
        lambda lib, x: x.T.contiguous(),
        lambda lib, x: x[:1100].long().T.contiguous(),
        lambda lib, x: lib.full_like(x, 3.5),
    ],
)
def test_every_element_is_right(array, program):
    ours, theirs = (program(lib, lib.from_numpy(array)).numpy() for lib in (davy, torch))
    assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def test_operands_that_lie_across_the_result():
    def program(lib):
        x, y = (lib.from_numpy(values(*shape)).float() for shape in [(3, 70, 130), (3, 130, 70)])
        crossed, target = y.mT, x.clone()
        target[1:] += crossed[1:]
        return (
            x + crossed,
            crossed - x,
            x.double().copy_(crossed),
            lib.where(x > 0, crossed, crossed.half()),
            target,
        )

    assert_same(program(davy), program(torch), tolerance=0)
