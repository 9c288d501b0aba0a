"""The public module of each family, such as `distributions.normal`. Pickles name classes by these."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# By source file: each public module, followed by what it holds.
_MODULES = {
    "_bounded": "beta Beta, continuous_bernoulli ContinuousBernoulli, dirichlet Dirichlet, uniform Uniform",
    "_classes": """categorical Categorical, multinomial Multinomial,
        one_hot_categorical OneHotCategorical OneHotCategoricalStraightThrough""",
    "_combined": """independent Independent, mixture_same_family MixtureSameFamily,
        transformed_distribution TransformedDistribution""",
    "_counts": """bernoulli Bernoulli, binomial Binomial, geometric Geometric,
        negative_binomial NegativeBinomial, poisson Poisson""",
    "_derived": """gumbel Gumbel, half_cauchy HalfCauchy, half_normal HalfNormal, inverse_gamma InverseGamma,
        kumaraswamy Kumaraswamy, log_normal LogNormal, logistic_normal LogisticNormal, pareto Pareto,
        weibull Weibull""",
    "_gaussian": """lowrank_multivariate_normal LowRankMultivariateNormal,
        multivariate_normal MultivariateNormal _batch_mahalanobis _batch_mv""",
    "_matrices": "lkj_cholesky LKJCholesky, wishart Wishart",
    "_positive": """chi2 Chi2, exponential Exponential, fishersnedecor FisherSnedecor, gamma Gamma,
        generalized_pareto GeneralizedPareto""",
    "_real": "cauchy Cauchy, laplace Laplace, normal Normal, studentT StudentT, von_mises VonMises",
    "_relaxed": """relaxed_bernoulli LogitRelaxedBernoulli RelaxedBernoulli,
        relaxed_categorical ExpRelaxedCategorical RelaxedOneHotCategorical""",
}


def public_modules() -> dict[str, ModuleType]:
    """Makes the modules importable, and returns them by their last name."""
    made = {}
    for file, entries in _MODULES.items():
        source = import_module(f"{__package__}.{file}")
        for name, *members in map(str.split, entries.split(",")):
            path, public = f"{__package__}.{name}", [member for member in members if member[0] != "_"]
            module = made[name] = sys.modules[path] = ModuleType(path, f"{' and '.join(public)}.")
            vars(module).update({member: getattr(source, member) for member in members})
            vars(module).update(__all__=public, __file__=source.__file__, __spec__=ModuleSpec(path, None))
            for member in public:
                getattr(source, member).__module__ = path
    return made
