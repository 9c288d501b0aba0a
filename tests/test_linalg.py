"""Factorisations, systems and matrix functions against PyTorch, in values and two orders of derivatives."""

import itertools
import pickle

import numpy as np
import pytest
from oracle import assert_same, check, check_meta, check_raises, values

import davy

each_field = pytest.mark.parametrize("dtype", ["float64", "complex128"])
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def definite(*shape, dtype="float64"):
    a = values(*shape, dtype=dtype)
    return a @ adjoint(a) + np.eye(shape[-1], dtype=dtype)


def rebuilt(left, scales, right):
    """A product that does not depend on the vectors' phases, but does on each of them."""
    return (left * scales.cos().unsqueeze(-2)) @ right


def svd(torch, a, full=False):
    u, s, vh = torch.linalg.svd(a, full)
    return s, rebuilt(u[..., : s.size(-1)], s, vh[..., : s.size(-1), :]), u.abs().sum(-2)[..., : s.size(-1)]


def eig(torch, a):
    w, v = torch.linalg.eig(a)
    return w.sin().sum(-1), rebuilt(v, w, torch.linalg.inv(v)), v.abs().sum(-1)


def eigh(torch, a, uplo):
    w, v = torch.linalg.eigh(a, uplo)
    return w, rebuilt(v, w, v.mH)


OF_ANY = {
    "lu": lambda torch, a: torch.linalg.lu(a),
    "lu_factor": lambda torch, a: torch.linalg.lu_factor_ex(a),
    "packed_lu": lambda torch, a: a.lu(get_infos=True),
    "qr": lambda torch, a: torch.linalg.qr(a),
    "svd": svd,
    "full_svd": lambda torch, a: svd(torch, a, full=True),
    "svdvals": lambda torch, a: torch.linalg.svdvals(a),
    "old_svd": lambda torch, a: (lambda u, s, v: rebuilt(u, s, v.mH))(*a.svd()),
    "pinv": lambda torch, a: torch.linalg.pinv(a),
    "rank": lambda torch, a: (torch.linalg.matrix_rank(a), torch.linalg.matrix_rank(a, atol=1.0)),
    "cond": lambda torch, a: torch.linalg.cond(a),
    "norms": lambda torch, a: [torch.linalg.matrix_norm(a, p) for p in (2, "nuc", "fro", 1)],
    "polar": lambda torch, a: torch.linalg.polar(a if a.size(-2) >= a.size(-1) else a.mT),
}
OF_SQUARE = {
    "inv": lambda torch, a: torch.linalg.inv_ex(a),
    "det": lambda torch, a: a.det(),
    "slogdet": lambda torch, a: torch.linalg.slogdet(a),
    "logdet": lambda torch, a: (a @ a).logdet(),
    "eig": eig,
    "eigvals": lambda torch, a: torch.linalg.eigvals(a).sin().sum(-1),
    "eigh": lambda torch, a: eigh(torch, a, "L") + eigh(torch, a, "U"),
    "eigvalsh": lambda torch, a: torch.linalg.eigvalsh(a),
    "exp": lambda torch, a: (a.matrix_exp(), (a * 4).matrix_exp()),
    "power": lambda torch, a: [a.matrix_power(n) for n in (-2, 0, 1, 5)],
    # PyTorch fails to differentiate those that need an inverse.
    "cond": lambda torch, a: [torch.linalg.cond(a.detach(), p) for p in (1, -2, "fro", "nuc", torch.inf)],
}
OF_DEFINITE = {
    "cholesky": lambda torch, a: (*torch.linalg.cholesky_ex(a), torch.linalg.cholesky(a, upper=True)),
    "cholesky_inverse": lambda torch, a: (a.tril().cholesky_inverse(), a.triu().cholesky_inverse(True)),
    "sqrth": lambda torch, a: torch.linalg.matrix_sqrth((a + a.mH) / 2),
    "pinv": lambda torch, a: torch.linalg.pinv(a, hermitian=True),
}


def check_shapes(program, make, shapes, dtype):
    """Also transposed, in single precision and on the meta device."""
    for shape in shapes:
        check(program, make(*shape, dtype=dtype), order=2, tolerance=1e-7)
    narrow = make(*shapes[0], dtype={"float64": "float32", "complex128": "complex64"}[dtype])
    check(lambda torch, a: program(torch, a.mT), narrow, tolerance=2e-3)
    check_meta(program, narrow)


@each_field
@pytest.mark.parametrize("name", OF_ANY)
def test_any_matrix(name, dtype):
    check_shapes(OF_ANY[name], values, [(2, 4, 3), (3, 5), (4, 4), (1, 1), (0, 3, 2)], dtype)
    for shape in [(0, 3), (2, 3, 0)]:
        check(OF_ANY[name], values(*shape, dtype=dtype), order=0)


@each_field
@pytest.mark.parametrize("name", OF_SQUARE)
def test_square_matrix(name, dtype):
    check_shapes(OF_SQUARE[name], values, [(2, 4, 4), (1, 1), (0, 2, 2)], dtype)
    check(OF_SQUARE[name], values(2, 0, 0, dtype=dtype), order=0)


@each_field
@pytest.mark.parametrize("name", OF_DEFINITE)
def test_definite_matrix(name, dtype):
    def program(torch, a):
        return OF_DEFINITE[name](torch, a + a.mH)

    check_shapes(program, definite, [(2, 4, 4), (1, 1), (0, 2, 2)], dtype)
    check(program, values(0, 0, dtype=dtype), order=0)


@each_field
def test_matrices_large_enough_for_blocks(dtype):
    def factors(torch, a):
        return torch.linalg.lu_factor(a), torch.linalg.qr(a, "complete"), a.geqrf(), torch.linalg.qr(a, "r")

    for shape in [(90, 70), (37, 75)]:
        check(factors, values(*shape, dtype=dtype), order=0)
    check(lambda torch, a: (torch.linalg.cholesky(a), a.inverse()), definite(75, 75, dtype=dtype), order=0)
    check(lambda torch, a: (svd(torch, a), eigh(torch, a, "L")), values(132, 132, dtype=dtype), order=0)


SYSTEMS = {
    "solve": lambda torch, a, b: torch.linalg.solve_ex(a, b),
    "solve_right": lambda torch, a, b: torch.linalg.solve(a, b.mT, left=False),
    "triangular": lambda torch, a, b: [
        torch.linalg.solve_triangular(a, b if left else b.mT, upper=upper, left=left, unitriangular=unit)
        for upper, left, unit in itertools.product([False, True], repeat=3)
    ],
    "old_triangular": lambda torch, a, b: b.triangular_solve(a, upper=False, transpose=True),
    "cholesky_solve": lambda torch, a, b: [
        b.cholesky_solve((a + a.mH).tril()),
        b.cholesky_solve((a + a.mH).triu(), True),
    ],
    "lu_solve": lambda torch, a, b: [
        torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b if left else b.mT, left=left, adjoint=adjoint)
        for left in (False, True)
        for adjoint in (False, True)
    ],
}


@each_field
@pytest.mark.parametrize("name", SYSTEMS)
def test_systems_broadcast(name, dtype):
    for a_batch, b_batch in [((), ()), ((2, 1), (5, 2, 6)), ((5,), ()), ((0,), (1,))]:
        a, b = values(*a_batch, 3, 3, dtype=dtype), values(*b_batch, 3, 2, dtype=dtype)
        check(SYSTEMS[name], a, b, order=2, tolerance=1e-7)


def test_vectors_as_right_hand_sides():
    for shape in [(3,), (2, 3)]:
        check(lambda torch, a, b: torch.linalg.solve(A=a, B=b), values(2, 3, 3), values(*shape), order=2)
    check(lambda torch, a, b: torch.linalg.tensorsolve(a, b, (0, 2)), values(2, 6, 3), values(6))
    check(lambda torch, a: torch.linalg.tensorinv(a, 1), values(6, 2, 3))


@each_field
@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd", "gelss"])
def test_least_squares(driver, dtype):
    def program(torch, a, b):
        return torch.linalg.lstsq(a, b, driver=driver)

    for a, b in [((5, 3), (5,)), ((2, 5, 3), (2, 5, 2)), ((2, 4), (2, 3)), ((1, 3, 3), (2, 3, 1))]:
        check(program, values(*a, dtype=dtype), values(*b, dtype=dtype, seed=1), tolerance=1e-8)
    check(program, values(2, 4, 3, dtype=dtype), values(2, 4, 0, dtype=dtype), order=0)
    if driver in ("gelsd", "gelss"):
        check(program, np.ones((4, 2), dtype), values(4, 1, dtype=dtype), order=0)


@each_field
def test_reflectors(dtype):
    packed, tau = values(2, 5, 3, dtype=dtype), values(2, 3, dtype=dtype)
    check(lambda torch, a, tau: (a.orgqr(tau), a.orgqr(tau[:, :2])), packed, tau, order=2, tolerance=1e-7)
    for left, transpose in [(True, True), (True, False), (False, True), (False, False)]:
        other = values(2, *((5, 4) if left else (4, 5)), dtype=dtype)
        check(lambda torch, *args: torch.ormqr(*args, left, transpose), packed, tau, other, tolerance=1e-7)  # noqa: B023


@each_field
@pytest.mark.parametrize("hermitian", [False, True])
def test_ldl_has_lapacks_pivots(hermitian, dtype):
    def program(torch, a, b):
        packed, pivots, info = torch.linalg.ldl_factor_ex(a, hermitian=hermitian)
        return packed, pivots, info, torch.linalg.ldl_solve(packed, pivots, b, hermitian=hermitian)

    check(program, values(12, 7, 7, dtype=dtype), values(7, 2, dtype=dtype), order=0)


@each_field
def test_products(dtype):
    a, b = values(3, 1, 3, dtype=dtype), values(3, 4, 3, dtype=dtype)
    check(lambda torch, a, b: (torch.linalg.cross(a, b), a.cross(b, 0)), a, b, order=2)
    check(lambda torch, a, b: (torch.linalg.vecdot(a, b), torch.linalg.vecdot(a[0, 0], b[0, 0])), a, b)
    check(lambda torch, b: (torch.linalg.vander(b), torch.linalg.diagonal(b, offset=-1)), b, order=2)
    chain = [values(*shape, dtype=dtype) for shape in [(4,), (4, 9), (9, 2), (2, 7), (7,)]]
    check(lambda torch, *chain: (torch.linalg.multi_dot(chain), torch.linalg.multi_dot(chain[1:-1])), *chain)


@pytest.mark.parametrize("dtype", ["int32", "float16"])
def test_what_needs_no_decomposition_takes_other_types(dtype):
    a = values(3, 3, dtype=dtype)
    check(lambda torch, a: (torch.linalg.cross(a, a.T), a.matrix_power(2)), a, order=0)
    check_raises(lambda torch, a: torch.linalg.inv(a), a, match=dtype)


@pytest.mark.parametrize("shape", [(2, 9, 7), (7, 9)])
def test_low_rank_draws_as_pytorch_does(shape):
    def program(torch, a):
        results = torch.svd_lowrank(a, 3, 1, a[..., :1]), torch.pca_lowrank(a, 2)
        return [rebuilt(u, s, v.mH) for u, s, v in results]

    check(program, values(*shape), tolerance=1e-7)


@pytest.mark.parametrize("shape", [(3, 5), (20, 4), (6, 2, 3), (0, 2)])
def test_orthogonal_initialisation(shape):
    check(lambda torch: torch.nn.init.orthogonal_(torch.nn.Parameter(torch.empty(shape)), gain=2))


DEGENERATE = {
    "zeros": np.zeros((4, 4)),
    "identity": np.eye(4),
    "ones": np.ones((5, 5)),
    "jordan": np.eye(4, k=1) + np.eye(4),
    "nilpotent": np.eye(4, k=1),
    "cycle": np.roll(np.eye(6), 1, 0),
    "rotations": np.kron(np.eye(2), [[0, -1.0], [1, 0]]),
    "repeated_pairs": np.isin(np.arange(36), [7, 10, 15, 19, 23, 24, 25, 29, 30]).reshape(6, 6) * 1.0,
    "hurt_by_balancing": np.array([[7.88e-83, 7.54e-199], [-1.31e-52, -4.01e-112]]),
    "huge": values(4, 4) * 1e300,
    "tiny": values(4, 4) * 1e-300,
    "large_rank_two": values(130, 2) @ values(2, 130),
    "large_repeated": np.kron(np.eye(44), np.ones((3, 3))),
}


@each_field
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_matrices_decompose(name, dtype):
    a = DEGENERATE[name].astype(dtype)
    size, eye = np.abs(a).max() or 1, np.eye(len(a))

    def close(ours, wanted):
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=1e-11, equal_nan=False)

    u, s, vh = (x.numpy() for x in davy.linalg.svd(davy.from_numpy(a)))
    close([u * (s / size) @ vh, u @ adjoint(u), vh @ adjoint(vh)], [a / size, eye, eye])
    w, v = (x.numpy() for x in davy.linalg.eigh(davy.from_numpy(a + adjoint(a))))
    close([v * (w / size) @ adjoint(v), v @ adjoint(v)], [(a + adjoint(a)) / size, eye])
    w, v = (x.numpy() for x in davy.linalg.eig(davy.from_numpy(a)))
    close(a / size @ v, v * (w / size))
    close(np.linalg.norm(v, axis=0), 1)


def test_eigenvalues_of_a_badly_scaled_matrix():
    scales = 10.0 ** np.arange(0, 20, 4)
    check(
        lambda torch, a: torch.linalg.eigvals(a).real.sort()[0],
        definite(5, 5) * scales / scales[:, None],
        order=0,
    )


def test_gradients_where_singular_values_meet():
    for program in (OF_ANY["pinv"], OF_ANY["polar"], lambda torch, a: torch.linalg.norm(a, "nuc")):
        check(program, np.eye(4, 3))
    check(lambda torch, a, b: torch.linalg.pinv(a @ b), values(5, 2), values(2, 4), order=2, tolerance=1e-7)


def test_the_gradient_of_a_zero_determinant_holds_the_cofactors():
    a = davy.tensor(SINGULAR, requires_grad=True)
    a.det().backward()
    cofactors = np.cross(np.roll(SINGULAR, -1, 0), np.roll(SINGULAR, -2, 0))
    np.testing.assert_allclose(a.grad.numpy(), cofactors, atol=1e-12)


def test_failures_as_codes():
    def codes(torch, a):
        linalg = torch.linalg
        infos = linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.ldl_factor_ex(a * 0).info
        return infos, linalg.lu_factor_ex(a), linalg.slogdet(a), a.logdet(), linalg.cond(a, 1)

    check(codes, np.stack([definite(3, 3), SINGULAR, -definite(3, 3)]), order=0)


@pytest.mark.parametrize("name", ["inv", "cholesky", "lu_factor"])
def test_a_failure_names_the_matrix_even_when_compiled(name):
    def unused(a):
        getattr(davy.linalg, name)(a)
        return a + 1

    for run in (unused, davy.compile(unused)):
        with pytest.raises(davy.linalg.LinAlgError, match="batch element 1") as caught:
            run(davy.from_numpy(np.stack([np.eye(3), SINGULAR, SINGULAR])))
    assert type(pickle.loads(pickle.dumps(caught.value))) is davy.linalg.LinAlgError


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spreads_or_is_refused(bad):
    programs = [*OF_ANY.values(), *OF_SQUARE.values(), *OF_DEFINITE.values()]
    programs += [lambda torch, a: torch.linalg.ldl_factor_ex(a), lambda torch, a: torch.linalg.lstsq(a, a)]
    for program in programs:
        for where in [(0, 0), (11, 2), ...]:
            a = definite(12, 12)
            a[where] = a.T[where] = bad
            try:
                result = program(davy, davy.from_numpy(a))
            except davy.linalg.LinAlgError:
                continue
            results = [result] if isinstance(result, davy.Tensor) else result
            # The inverse may well be finite, with zeros for an infinite pivot.
            assert bad == np.inf or not all(x.isfinite().all() for x in results)


REFUSED = {
    "square": lambda torch, a: torch.linalg.inv(a[:2]),
    "2 dimensions": lambda torch, a: torch.linalg.qr(a[0]),
    "no meaning": lambda torch, a: torch.linalg.solve(a, a[:2]),
    "one type": lambda torch, a: torch.linalg.solve(a, a.float()),
    "mode": lambda torch, a: torch.linalg.qr(a, "thin"),
    "UPLO": lambda torch, a: torch.linalg.eigh(a, "X"),
    "driver": lambda torch, a: torch.linalg.lstsq(a, a, driver="fast"),
    "order 3": lambda torch, a: torch.linalg.cond(a, 3),
    "pivot=False": lambda torch, a: torch.linalg.lu(a, pivot=False),
    "from 1 to 3, not 5": lambda torch, a: torch.lu_unpack(a, torch.tensor([5, 1, 1]).int()),
    "one is 0": lambda torch, a: torch.linalg.ldl_solve(a, torch.tensor([0, 1, 1]).int(), a),
    "size 3": lambda torch, a: torch.linalg.cross(a[:, :2], a[:, :2]),
    "needs Q": lambda torch, a: torch.linalg.qr(a.requires_grad_(), "r").R.sum().backward(),
    "arbitrary": lambda torch, a: torch.linalg.qr(a.requires_grad_()[:, :2], "complete").R.sum().backward(),
    "phases": lambda torch, a: torch.linalg.eigh(a.requires_grad_() + 1j * a.T)[1].real.sum().backward(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    check_raises(REFUSED[message], values(3, 3), match=message)


def test_named_results_and_out():
    a = davy.from_numpy(values(4, 3))
    result, out = davy.linalg.svd(a), tuple(a.new_empty(0) for _ in range(3))
    assert type(result) is davy.return_types.linalg_svd
    assert a.svd().V.shape == result.Vh.shape == (3, 3)
    assert davy.linalg.svd(a, out=out).S is out[1]
    assert_same(out, result)
    assert_same(a.qr(some=False), davy.linalg.qr(a, "complete"))
    assert_same((a.T @ a).cholesky(True), davy.linalg.cholesky(a.T @ a, upper=True))


def test_results_lie_as_pytorchs_do():
    check(
        lambda torch, a: [x.stride() for x in (a.inverse(), *torch.linalg.qr(a), *torch.linalg.eigh(a))],
        values(2, 3, 3),
        order=0,
    )
