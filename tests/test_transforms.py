"""Transforms, constraints, and the registries that join them."""

import math
import pickle

import numpy as np
import pytest
import torch
from families import attempt
from oracle import check, check_raises, values

import davy
import davy.distributions as D

TRANSFORMS = """AbsTransform(); ExpTransform(); SigmoidTransform(); SoftplusTransform(); TanhTransform()
    PowerTransform(w); AffineTransform(1, -2); AffineTransform(w, -w, event_dim=1); SoftmaxTransform()
    StickBreakingTransform(); CorrCholeskyTransform(); LowerCholeskyTransform(); PositiveDefiniteTransform()
    ReshapeTransform((3, 3), (9,)); CumulativeDistributionTransform(Normal(w, 2)); identity_transform
    ExpTransform().inv; IndependentTransform(ExpTransform(), 2); TanhTransform().with_cache()
    ComposeTransform([AffineTransform(0, w), StickBreakingTransform(), ExpTransform().inv])
    ComposeTransform([ExpTransform(), AffineTransform(1, -w)], cache_size=1)
    CatTransform([ExpTransform(), AffineTransform(1, 2)], -1, [2, 1])
    CatTransform([AffineTransform(1, 2, event_dim=1), ExpTransform()], -1, [2, 1])
    StackTransform([ExpTransform(), TanhTransform()]); StackTransform([ExpTransform()] * 3, -1)"""
CONSTRAINTS = """real; real_vector; positive; nonnegative; greater_than(w); greater_than_eq(1); less_than(w)
    unit_interval; interval(-w, w); half_open_interval(0, 1); simplex; corr_cholesky; lower_cholesky
    positive_definite; positive_semidefinite; independent(positive, 2); cat([real, positive], -1, [1, 2])
    stack([positive, unit_interval]); stack([positive] * 3, -1); boolean; one_hot; nonnegative_integer
    positive_integer; integer_interval(0, 1); multinomial(1); lower_triangular; square; symmetric"""
X, W = values(2, 3, 3, low=0.1, high=1.5), values(3, low=0.5, high=2)


def listed(text):
    return [item.strip() for item in text.replace("\n", ";").split(";")]


@pytest.mark.parametrize("expression", listed(TRANSFORMS))
def test_transforms(expression):
    def program(t, x, w):
        f = eval(expression, {**vars(t.distributions), "w": w})
        y = f(x)
        assert f.inv.inv is f and f.inv is f.inv
        return [
            y,
            f.inv(y + 0),
            attempt(f.log_abs_det_jacobian, x, y),
            attempt(f.inv.log_abs_det_jacobian, y, x),
            attempt(lambda: f.sign),
            list(f.forward_shape(x.shape)),
            list(f.inverse_shape(y.shape)),
            [f.bijective, f.domain.event_dim, f.codomain.event_dim, type(f.codomain).__name__, repr(f)],
        ]

    check(program, X, W, tolerance=1e-8)


@pytest.mark.parametrize("expression", listed(CONSTRAINTS))
def test_constraints(expression):
    def program(t, x, w):
        constraint = eval(expression, {**vars(t.distributions.constraints), "w": w})
        eye = t.eye(3, dtype=t.float64).expand(2, 3, 3)
        candidates = [x, -x, x.round(), x.softmax(-1), x.tril(), x @ x.mT, eye, -eye, eye * 0, x * math.nan]
        seen = [constraint.check(value) for value in candidates[: -1 if "semi" in expression else None]]
        for registry in (t.distributions.biject_to, t.distributions.transform_to):
            seen.append(attempt(lambda to=registry: to(constraint)(x - 1)))
        return *seen, constraint.event_dim, constraint.is_discrete

    check(program, X, W)


@pytest.mark.parametrize("diag", [-2, -1, 0, 1, 2])
def test_triangles(diag):
    def program(t, x):
        vector = t.distributions.utils.tril_matrix_to_vec(x, diag)
        return vector, t.distributions.utils.vec_to_tril_matrix(vector, diag)

    check(program, values(2, 4, 4))


def test_far_inputs():
    far = np.array([-800.0, -30, 0, 30, 800])
    for name in ("SigmoidTransform", "TanhTransform", "SoftplusTransform"):

        def program(t, x, name=name):
            f = getattr(t.distributions, name)()
            return f(x), f.inv(f(x)), f.log_abs_det_jacobian(x, f(x))

        check(program, far, order=0)


def test_a_users_transform_with_its_cache():
    class Cube(D.Transform):
        domain = codomain = D.constraints.real

        def _call(self, x):
            return x**3

    cube, x = Cube(cache_size=1), davy.ones(2)
    assert cube.inv(cube(x)) is x and cube(x) is cube(x)
    assert cube != Cube() and cube.with_cache(0)(x) is not cube(x)
    with pytest.raises(NotImplementedError, match="Cube does not define _inverse"):
        cube.inv(x)
    registry = D.constraint_registry.ConstraintRegistry()
    registry.register(D.constraints.real)(lambda constraint: cube)
    assert registry(D.constraints.real) is cube


def test_equality_and_pickles():
    for expression in (
        "ExpTransform().inv",
        "AffineTransform(w, 2)",
        "ComposeTransform([PowerTransform(w)])",
    ):
        f, g = (eval(expression, {**vars(D), "w": davy.tensor([1.0, 2])}) for _ in range(2))
        assert f.inv == g.inv and f == g == pickle.loads(pickle.dumps(f)) and f != D.ExpTransform()
    assert D.AffineTransform(0, 1) != D.AffineTransform(0, davy.tensor([1.0, 2]))


@pytest.mark.parametrize(
    "expression",
    listed(
        """ExpTransform(cache_size=2); ReshapeTransform((2,), (3,))
        ReshapeTransform((2,), (2,)).forward_shape((3,))
        StickBreakingTransform().forward_shape(()); CorrCholeskyTransform()(x[:2])
        CorrCholeskyTransform().event_dim
        CorrCholeskyTransform().inverse_shape((2, 3)); IndependentTransform(ExpTransform(), 2)(x)
        CatTransform([ExpTransform()])(x); StackTransform([ExpTransform()])(x); constraints.dependent.check(x)
        constraints.dependent.event_dim; constraints.real_vector.check(x[0]); biject_to.register(3, print)
        utils.tril_matrix_to_vec(x.diag(), 3)"""
    ),
)
def test_refusals(expression):
    check_raises(lambda t, x: eval(expression, {**vars(t.distributions), "x": x}), W)


def test_dependent_properties():
    for d in (D, torch.distributions):
        assert d.constraints.is_dependent(d.Uniform.support) and d.Categorical.support.is_discrete
        assert d.constraints.dependent(event_dim=1).event_dim == 1
