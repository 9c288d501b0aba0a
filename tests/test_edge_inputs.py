"""Empty inputs and rarer types, where a shortcut could lose a gradient or a wider type."""

import math

import numpy as np
import pytest
from oracle import check, values

import davy


@pytest.mark.parametrize(
    "write",
    [
        lambda base, index, x: base.scatter(0, index, x),
        lambda base, index, x: base.scatter_add_(0, index, x),
        lambda base, index, x: base.scatter_reduce(0, index, x, "amax"),
        lambda base, index, x: base.index_add(0, index[:, 0], x),
    ],
)
def test_a_write_at_no_index_keeps_the_source_in_the_history(write):
    def program(lib, x):
        result = write(x.new_ones(3, 2), lib.zeros(0, 2, dtype=lib.long), x[:0])
        return result, result.requires_grad

    check(program, values(3, 2))


def test_unpooling_an_empty_batch_can_be_differentiated():
    def program(lib, x):
        return lib.nn.functional.max_unpool1d(x, x.long(), 2).requires_grad

    check(program, values(0, 2, 3))


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
@pytest.mark.parametrize("equation", ["ij,kl->ik", "ij,kl->", "ij,jk->ik", "ij,ij->ij", "ij,kl->ijk"])
def test_einsum_widens_integers_where_an_operand_is_summed_alone(equation, dtype):
    check(lambda lib, x: lib.einsum(equation, x, x), values(3, 3, dtype=dtype, low=0, high=200))


def test_the_parts_of_complex_numbers_can_be_assigned():
    def program(lib, z, x):
        z = z.clone()
        z.real = x
        z.imag += 1
        return z

    check(program, values(2, 3, dtype="complex128"), values(3))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_distances_with_ties_and_in_several_bands(p):
    def program(lib, x, y):
        return lib.cdist(x, y, p, "donot_use_mm_for_euclid_dist"), lib.pdist(x, p)

    check(program, values(5, 3).round(), values(2, 4, 3).round())
    check(program, values(20, 64), values(2, 600, 64))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_distances_keep_no_differences_and_have_second_derivatives(p):
    x, y = (davy.from_numpy(values(rows, 6)).requires_grad_() for rows in (3, 4))
    sizes = []
    with davy.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        davy.cdist(x, y, p)
    assert max(sizes) == y.numel()
    assert davy.autograd.gradgradcheck(lambda x, y: davy.cdist(x, y, p), (x, y))


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
@pytest.mark.parametrize("inner", [1, 3])
def test_tensordot_keeps_the_type_of_integers(dtype, inner):
    a, b = (values(*shape, dtype=dtype, low=0, high=200) for shape in [(2, inner), (3, 2)])
    check(lambda lib, a, b: lib.tensordot(a, b, 1), a, b)


@pytest.mark.parametrize("upper", [False, True])
def test_the_gradient_of_a_complex_cholesky_factor(upper):
    x = values(2, 3, 3, dtype="complex128")
    a = x @ x.conj().swapaxes(1, 2) + np.eye(3)
    check(lambda lib, a: lib.linalg.cholesky(a, upper=upper), a, order=2)
    check(
        lambda lib, a: (davy.compile if lib is davy else lambda f: f)(lib.linalg.cholesky)(a, upper=upper), a
    )


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_nothing_has_no_variance_whatever_the_correction():
    check(lambda lib, x: (x.var(correction=-1), *lib.std_mean(x, 0, correction=-1)), values(0, 2), order=0)


def test_a_ranking_of_bytes_wraps_as_in_pytorch():
    x, y = values(6, dtype="uint8"), values(6, dtype="uint8", seed=1)
    check(lambda lib, x, y: lib.nn.functional.margin_ranking_loss(x, y, x, 0.5, reduction="none"), x, y)


def test_gelu_writes_to_out():
    check(lambda lib, x, out: (lib.nn.functional.gelu(x, out=out) is out, out), values(3), values(3), order=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "op",
    [
        lambda lib, x: lib.nn.functional.interpolate(x[None, None], 1, mode="area"),
        lambda lib, x: lib.nn.functional.interpolate(x[None], 1, mode="area"),
        lambda lib, x: lib.nn.functional.interpolate(x[None, None], 3),
        lambda lib, x: lib.tensordot(x, x, 3),
        lambda lib, x: lib.tensordot(x[:1], x[..., :1], 2),
        lambda lib, x: lib.tensordot(x, x, 2),
    ],
)
def test_autocast_follows_the_op_that_the_arguments_choose(op, dtype):
    def program(lib, x):
        with lib.autocast("cpu"):
            return op(lib, x.to(getattr(lib, dtype))).dtype

    check(program, values(2, 2, 2))


def test_the_gradient_of_blocks_after_an_empty_vector():
    """PyTorch's is wrong for the vector, and right for the row that it stands for."""
    check(lambda lib, x: lib.block_diag(x[:0] if lib is davy else x[None, :0], x, x), values(2))
