"""An example of every family of distributions, for either framework."""

from oracle import values

import davy.distributions  # noqa: F401

# x is real, a and b are positive, p is a probability; all have shape (2, 3). m is a batch of matrices.
_ARGUMENTS = {
    "Normal Cauchy Laplace Gumbel LogNormal LogisticNormal VonMises": "x, a",
    "Beta Gamma InverseGamma Kumaraswamy Pareto Weibull": "a, b",
    "Exponential Chi2 Poisson HalfNormal HalfCauchy Dirichlet": "a",
    "Bernoulli Geometric ContinuousBernoulli Categorical OneHotCategorical": "p; logits=x",
    "OneHotCategoricalStraightThrough": "p",
    "Binomial Multinomial": "6, p; 6, logits=x",
    "NegativeBinomial": "a, p; 3, logits=x",
    "RelaxedBernoulli RelaxedOneHotCategorical": "b[0, 0] + 1, p; b[0, 0] + 1, logits=x",
    "FisherSnedecor": "3 * a, 3 * b",
    "GeneralizedPareto": "x, a, p - 0.5",
    "StudentT": "2 * b, x, a",
    "Uniform": "x, x + a",
    "MultivariateNormal": "x, cov; x[0], precision_matrix=cov; x, scale_tril=tril[0]; x[:, None], cov",
    "LowRankMultivariateNormal": "x, m[..., :2], a; x, m[0, :, :1], a[0]",
    "Wishart": "a[:, 0] + 4, cov; 6.0, precision_matrix=cov[0]; a[:, 0] + 4, scale_tril=tril[0]",
    "LKJCholesky": "4, a[0]",
    "Independent": "Normal(x, a), 1; Bernoulli(p), 0",
    "MixtureSameFamily": "Categorical(p), Normal(x, a); Categorical(p), Independent(Normal(m, 1), 1)",
    "TransformedDistribution": """Normal(x[0], 1), [AffineTransform(x, -a), ExpTransform()];
        Normal(x, a), [CorrCholeskyTransform()]; Dirichlet(a), [ExpTransform().inv, AffineTransform(x, b)]""",
}
FAMILIES = {
    f"{family} {index}" if index else family: f"{family}({arguments})"
    for families, variants in _ARGUMENTS.items()
    for family in families.split()
    for index, arguments in enumerate(variants.split(";"))
}


def parameters(dtype="float64", seed=0):
    bounds = [(-1, 1), (0.6, 4), (0.7, 3), (0.1, 0.9)]
    flat = [values(2, 3, dtype=dtype, seed=seed + i, low=a, high=b) for i, (a, b) in enumerate(bounds)]
    return *flat, values(2, 3, 3, dtype=dtype, seed=seed)


def build(t, name, x, a, b, p, m):
    cov, tril = m @ m.mT + t.diag_embed(a), m.tril(-1) + t.diag_embed(a)
    return eval(FAMILIES[name], {**vars(t.distributions), **locals()})


def attempt(function, *arguments):
    """The result, or a note that the framework does not define it."""
    try:
        result = function(*arguments)
    except NotImplementedError:
        return "not defined"
    return tuple(result) if isinstance(result, tuple) else result
