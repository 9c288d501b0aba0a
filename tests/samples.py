"""Arguments for every declared op: by a parameter's name or kind, unless `SPECIAL` says otherwise.

A tensor is a `T`, whose size `N` varies. A function stands for its value at that size.
"""

import importlib
import operator
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from arrays import values

import davy
import davy.nn.functional as F

N = "n"


class T:
    def __init__(self, *shape, dtype="float32", low=0.1, high=0.9, learns=True):
        self.shape, self.dtype, self.bounds = shape, dtype, {"low": low, "high": high}
        self.learns = learns and dtype in ("float32", "complex64")

    def make(self, n, seed):
        shape = [n if size == N else size for size in self.shape]
        return davy.from_numpy(values(*shape, dtype=self.dtype, seed=seed, **self.bounds))


class Definite(T):
    def make(self, n, seed):
        matrices = super().make(n, seed)
        return matrices @ matrices.mT + davy.eye(self.shape[-1], device="cpu")


def whole(*shape, low=0, high=4):
    return T(*shape, dtype="int64", low=low, high=high)


ROWS, MASK, FIXED = T(N, 4), T(N, 4, dtype="bool", low=0, high=2), T(4, learns=False)

BY_KIND = {
    "Tensor": ROWS,
    "Tensor | Number": ROWS,
    "Sequence[Tensor]": [ROWS, ROWS],
    "Number": 0.5,
    "float": 0.5,
    "int": 1,
    "bool": True,
    "Sequence[int]": lambda n: [n, 4],
    "int | Sequence[int]": [1],
    "int | Sequence[int | None]": 2,
    "dtype": davy.int32,
}

BY_NAME = {
    "mask": MASK,
    "condition": MASK,
    "index": whole(N, 2),
    "indices": whole(N, 2),
    "value": 0.25,
    "mat2": T(4, 2),
    "vec": T(4),
    "vec1": T(N),
    "vec2": T(4),
    "stride": [4, 1],
    "running_mean": FIXED,
    "running_var": FIXED,
    "kernel_size": 2,
    "normalized_shape": [4],
    "low": 2,
    "high": 9,
    "to": 9,
    "dim0": 0,
    "n": lambda n: n,
    "step": T(learns=False),
}

SPECIAL = {
    "(arc|a)cosh": {"input": T(N, 4, low=1.5, high=3)},
    "bitwise_.*|remainder|floor_divide": {"input": whole(N, 4), "other": whole(N, 4, low=1)},
    "view_as_real|imag|conj|angle|mH": {"input": T(N, 4, dtype="complex64")},
    "view_as_complex": {"input": T(N, 2)},
    "igammac?|gammaincc?": {"input": T(N, 4, learns=False)},
    "zeta": {"input": T(N, 4, low=2, high=3, learns=False)},
    "polygamma|.*_polynomial_.*": {"n": 2},
    "_standard_gamma_grad|_dirichlet_grad": {
        **dict.fromkeys(["input", "output", "x", "alpha"], T(N, 4, learns=False)),
        "total": T(N, 4, low=1, high=2, learns=False),
    },
    "tensor_split|[hvd]split": {
        "input": T(4, 4, 2, N),
        "sections": 2,
        "indices": [1, 3],
        "tensor_indices_or_sections": whole(2),
    },
    "unsafe_split.*": {"split_size": {"int": 3, "Sequence[int]": [1, 3]}, "dim": 1},
    "unsafe_chunk": {"chunks": 2, "dim": 1},
    "narrow": {"start": {"Tensor": whole(high=3)}},
    "select_scatter": {"src": T(N), "index": -1},
    "diagonal_scatter": {"input": T(N, N), "src": T(N)},
    "cartesian_prod": {"tensors": [T(N), T(4)]},
    "combinations|vander": {"input": T(N), "x": T(N)},
    "unravel_index": {"shape": [2, 2]},
    "empty_permuted": {"physical_layout": [1, 0]},
    "gcd|lcm": {"input": whole(N, 4), "other": whole(N, 4)},
    "float_power": {"input": T(N, 4, dtype="float64")},
    "(scatter|segment)_reduce": {"reduce": "amax", "data": T(4, N), "offsets": whole(2, low=2, high=3)},
    "index_reduce": {"reduce": "prod", "index": whole(2), "source": T(N, 2)},
    "put": {"input": T(4, 2), "source": T(N, 2), "accumulate": True},
    "cov|corrcoef": {"input": T(4, N)},
    "bucketize": {"boundaries": T(3)},
    "nonzero_static": {"size": 5},
    "bincount": {"input": whole(N), "weights": T(N)},
    "histogram": {"bins": {"Tensor": T(2)}},
    "histogramdd": {
        "input": T(N, 2),
        "bins": {"Sequence[Tensor]": [T(2), T(2)], "int | Sequence[int]": [2, 3]},
    },
    "(nan)?quantile": {"q": 0.3, "dim": 0},
    "gradient": {"spacing": {"Sequence[Tensor]": [T(4)], "Sequence[float]": [2.0]}, "dim": [1]},
    ".*_window": {"window_length": lambda n: n, "weights": [0.5, 0.5]},
    "range": {"start": 0, "end": 3},
    "_assert_async": {"input": T(1)},
    "is_nonzero": {"input": T(1)},
    "clamp|clip": {"min": 0.3, "max": 0.6},
    "nonzero|argwhere|unique.*": {"input": whole(N, 4), "return_inverse": True, "return_counts": True},
    "one_hot": {"tensor": whole(N)},
    "arange": {"start": 0, "end": lambda n: n},
    "linspace|logspace": {"start": 0, "input": 0, "end": 0.5, "steps": lambda n: n},
    "norm": {"p": {"str": "fro"}, "ord": {"str": "fro"}},
    "squeeze": {"input": T(N, 1), "dim": 1},
    "permute": {"dims": [1, 0]},
    "move(axis|dim)": {"source": 0},
    "view|reshape": {"size": [-1, 2], "shape": [-1, 2]},
    "expand|broadcast_to": {"size": lambda n: [2, n, 4]},
    "sum_to_size": {"size": [1, 4]},
    "unflatten": {"sizes": [2, 2]},
    "unfold": {"input": T(N, 4, 3, 3), "step": 1, "size": 2},
    "select": {"index": -1},
    "split.*": {"split_size": {"int": 3, "Sequence[int]": [1, 3]}, "dim": 1},
    "chunk|unbind": {"chunks": 2, "dim": 1},
    "repeat|tile": {"repeats": [2, 3], "dims": [2]},
    "repeat_interleave": {"repeats": {"Tensor": whole(N), "int": 2}, "dim": 0},
    "flip|roll": {"dims": [0]},
    "meshgrid": {"tensors": [T(N), T(4)]},
    "pad|constant_pad_nd": {"pad": [1, 2, 1, 0]},
    "index_(select|add|copy|fill)": {"index": whole(1), "source": T(N, 1)},
    "index_put": {"indices": [whole(N, high=1), whole(N)], "values": T(N), "accumulate": True},
    "can_cast": {"to": davy.float32},
    "take": {"input": T(4, 2)},
    "embedding": {"input": whole(N, 2), "weight": T(4, 3), "padding_idx": 1},
    "v?dot|outer|ger": {"input": T(N), "tensor": T(N), "other": T(N)},
    "matmul": {"other": T(4, 2)},
    "bmm": {"input": T(N, 2, 4), "mat2": T(N, 4, 3)},
    "addmm": {"input": T(N, 2)},
    "addmv": {"input": T(N)},
    "b?addbmm": {"batch1": T(N, 2, 4), "batch2": T(N, 4, 3)},
    "addbmm": {"input": T(2, 3)},
    "baddbmm": {"input": T(N, 2, 3)},
    "einsum": {"equation": "bi,bj->ij"},
    "linear": {"weight": T(3, 4), "bias": T(3)},
    "bilinear": {"weight": T(3, 4, 4), "bias": T(3)},
    "rnn_.*_cell": {"w_ih": T(4, 4), "w_hh": T(4, 4)},
    "gru_cell": {"w_ih": T(12, 4), "w_hh": T(12, 4), "b_hh": T(12)},
    "lstm_cell": {"w_ih": T(16, 4), "w_hh": T(16, 4), "b_ih": T(16), "b_hh": T(16)},
    "recurrent": {
        "input": T(N, N, 4),
        "hx": [T(2, N, 2)],
        "params": [T(6, 4), T(6, 2), T(6), T(6)] * 2,
        "mode": "GRU",
    },
    "pack_order": {"lengths": whole(N, low=1), "steps": 3, "enforce_sorted": False},
    "prelu|(layer|rms|group|batch)_norm": {"weight": T(4), "bias": T(4), "num_groups": 2, "training": True},
    "instance_norm": {"input": T(N, 4, 3), "running_mean": FIXED, "running_var": FIXED},
    "cross_entropy|nll_loss": {"target": whole(N)},
    "cosine_embedding_loss": {"target": whole(N, low=1, high=2)},
    "scaled_dot_product_attention": {
        **dict.fromkeys(["query", "key", "value"], T(N, 2, N, 4)),
        "is_causal": True,
    },
    "_.*_step": dict.fromkeys(["param", "grad"], T(N, 4, learns=False)),
    "set|resize|resize_as": dict.fromkeys(["input", "source"], T(N, 4, learns=False)),
}
IMAGES = T(N, 4, 4, 6)
SPECIAL |= {
    "interpolate": {"input": T(2, 2, N, 4), "scale_factor": [1.5, 0.7], "mode": "bicubic"},
    "grid_sample": {"input": IMAGES, "grid": T(N, N, 3, 2)},
    "affine_grid": {"theta": T(2, 2, 3), "size": lambda n: [2, 1, n, 4]},
    ".*_shuffle|pixel_unshuffle": {"input": IMAGES, "groups": 2, "upscale_factor": 2, "downscale_factor": 2},
    "fold": {"input": T(N, 8, 4), "output_size": {"int": 3, "Sequence[int]": [3, 3]}},
    "local_response_norm": {"input": IMAGES, "size": 2},
    "fractional_max_pool": {"input": IMAGES, "rank": 2, "output_size": [2, 3]},
    "multi_margin_loss": {"target": whole(N)},
    "multilabel_margin_loss": {"target": whole(N, 4, low=-1)},
    "ctc_loss": {
        "log_probs": T(5, N, 4),
        "targets": whole(N, 2, low=1),
        "input_lengths": whole(N, low=3, high=6),
        "target_lengths": whole(N, high=3),
    },
    "embedding_bag": {"input": whole(N, 2), "weight": T(4, 3), "padding_idx": 1},
    "rrelu": {"input": T(N, 4, low=-1), "training": True},
}
for rank in (1, 2, 3):
    SPECIAL[f"max_unpool{rank}d"] = {"input": T(N, 2, *[2] * rank), "indices": whole(N, 2, *[2] * rank)}
    SPECIAL[f"(conv|.*_pool|dropout|conv_transpose){rank}d.*"] = {
        "input": T(N, 2, *[4] * rank),
        "weight": T(2, 2, *[3] * rank),
        "bias": T(2),
        "padding": {"str": "same"},
    }


def offsets_of(n):
    """Cuts `n` rows into `n` sequences, of which the first is empty."""
    return davy.arange(n + 1).square() // davy.sym_max(n, 1)


SPECIAL["ragged_narrow"] = {"length": 1}
SPECIAL["(ragged|sequence)_.*|same_offsets|offsets_of_lengths"] = {
    "offsets": [offsets_of, offsets_of],
    "others": [offsets_of, offsets_of],
    "lengths": whole(N),
    "start": 1,
    "length": lambda n: n + 4,
    "parts": [ROWS, offsets_of, ROWS, offsets_of],
    "kind": "max",
    "weight": T(3, 4, 2),
    "padded": T(N, 4, 2),
    "stop": -1,
}

PIVOTS, SQUARES = T(N, 3, dtype="int32", low=1, high=4), Definite(N, 3, 3)
SPECIAL |= {
    "ldl_.*|geqrf": {
        **dict.fromkeys(["input", "LD", "B"], Definite(N, 3, 3, learns=False)),
        "pivots": PIVOTS,
    },
    "(lu|cholesky|solve|inv)(_.*|erse)?|eig.*|matrix_(exp|power|sqrth)|triangular_solve|(s?log)?det|cond": {
        **dict.fromkeys(["input", "input2", "A", "B", "LU", "LU_data"], SQUARES),
        **dict.fromkeys(["pivots", "LU_pivots"], PIVOTS),
        "n": -2,
        "p": {"str": "nuc"},
    },
    "polar|householder_product|orgqr|ormqr|lstsq": {
        **dict.fromkeys(["input", "input3", "b"], T(N, 4, 3)),
        **dict.fromkeys(["tau", "input2"], T(N, 3)),
    },
    "svd|svd_lowrank|pca_lowrank": {"input": T(N, 4, 3), "q": 2},
    "tensorinv|tensorsolve": {"input": Definite(3, 3), "B": T(3), "ind": 1},
    "matrix_norm": {"input": T(N, 4, 3), "ord": {"Number": 2}},
    "cross": dict.fromkeys(["input", "other"], T(2, 3, N)) | {"dim": 1},
    "multi_dot|chain_matmul": {name: [ROWS, T(4, 2), T(2, N)] for name in ("tensors", "matrices")},
    "stft": {"input": T(N, 12), "n_fft": 4, "return_complex": True},
    "istft": {"input": T(2, 3, N, dtype="complex64"), "n_fft": 4},
}


def _special(name, param, kind):
    for pattern, given in SPECIAL.items():
        if param in given and re.fullmatch(pattern, name.removesuffix("_")):
            return given[param].get(kind) if isinstance(given[param], dict) else given[param]
    return None


def argument(name, param, kind, required):
    """A valid value, or None for a parameter that is left out."""
    value = _special(name, param, kind)
    return BY_NAME.get(param, BY_KIND.get(kind)) if value is None and required else value


@dataclass
class Sample:
    """A call of one overload."""

    function: Callable
    args: list = field(default_factory=list)
    kwargs: dict = field(default_factory=dict)

    def specs(self):
        """Its tensors, after a first that gives the size."""
        given = [*self.args, *self.kwargs.values()]
        items = [item for value in given for item in (value if isinstance(value, list) else [value])]
        return [T(N, learns=False), *(item for item in items if isinstance(item, T))]

    def tensors(self, n):
        return [spec.make(n, seed) for seed, spec in enumerate(self.specs())]

    def __call__(self, sized, *tensors):
        """Runs on copies, and returns the results and then the copies, which the op may have written."""
        copies = [tensor.clone() for tensor in tensors]
        unused = iter(copies)

        def fill(value):
            if isinstance(value, list):
                return [fill(item) for item in value]
            return (
                next(unused) if isinstance(value, T) else value(sized.size(0)) if callable(value) else value
            )

        args, kwargs = fill(self.args), {key: fill(value) for key, value in self.kwargs.items()}
        result = self.function(*args, **kwargs)
        results = result if isinstance(result, tuple) else [] if result is None else [result]
        return (*map(_as_tensor, results), *copies)


def _as_tensor(result):
    """Sizes, truths and types become the form of a tensor, so that all results compare alike."""
    if isinstance(result, davy.Tensor):
        return result
    if isinstance(result, davy.dtype):
        return davy.zeros(1, dtype=result)
    return davy.zeros(int(result) if isinstance(result, bool) else result)


def function_at(place, name):
    if place == "property":
        return operator.attrgetter(name)
    return getattr(davy.Tensor if place == "method" else importlib.import_module(place), name)


def _heads(x):
    return x.unflatten(-1, (2, 2)).transpose(1, 2)


# Subscripts, which are no declared op, and other paths through those that are.
OTHERS = {
    "slices": Sample(lambda x: (x[1:], x[:-1, ::2], x[-2:, None], x[..., 1], x[: x.size(0) // 2]), [ROWS]),
    "write_slices": Sample(lambda x, y: x.__setitem__(slice(1, None), y[:-1] * 2), [ROWS, ROWS]),
    "by_mask": Sample(lambda x, mask: (x[mask], x[mask[:, 0]].sum(0)), [ROWS, MASK]),
    "write_by_mask": Sample(lambda x, mask, y: x.__setitem__(mask, y[mask]), [ROWS, MASK, ROWS]),
    "fill_by_mask": Sample(lambda x, mask: x.__setitem__(mask, 2.0), [ROWS, MASK]),
    "by_number": Sample(lambda x, at: (x[:, at].mul_(2), x[:, at - 4]), [ROWS, whole()]),
    "by_positions": Sample(lambda x, at: x[davy.arange(x.size(0)), at], [ROWS, whole(N)]),
    "chunk_of_double": Sample(lambda x: davy.cat([x, -x]).chunk(2), [ROWS]),
    "unique_rows": Sample(lambda x: x.unique(dim=0, return_counts=True), [whole(N, 2, high=2)]),
    "dropout_of_transpose": Sample(lambda x: F.dropout(x.t()), [ROWS]),
    "elementwise_keeps_order": Sample(lambda x: x.t().exp().t().view(-1), [ROWS]),
    "attention_keeps_order": Sample(
        lambda x: F.scaled_dot_product_attention(*[_heads(x)] * 3).transpose(1, 2).view(x.shape), [T(N, N, 4)]
    ),
    "masked_attention": Sample(
        lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask, dropout_p=0.25),
        [T(2, N, 4), T(N, N, dtype="bool", low=0, high=2)],
    ),
    "causal_mask": Sample(
        lambda x: x.masked_fill(x.new_ones(x.shape).triu(1) > 0, -davy.inf).softmax(1), [T(N, N)]
    ),
    "any_width": Sample(
        lambda x, weight: F.max_pool2d(F.conv2d(F.pad(x, [2, 2]), weight, stride=2, padding=1), 2),
        [T(2, 2, 4, N), T(3, 2, 3, 3)],
    ),
    "smoothed_loss_of_sequences": Sample(
        lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1, ignore_index=0), [T(N, 4, N), whole(N, N)]
    ),
    "maxima_of_bags": Sample(
        lambda at, table: F.embedding_bag(at, table, mode="max"), [whole(N, 2), T(4, 3)]
    ),
    "weighted_bags": Sample(
        lambda at, table, scales: F.embedding_bag(at, table, mode="sum", per_sample_weights=scales),
        [whole(N, 2), T(4, 3), T(N, 2)],
    ),
    "patches_of_any_width": Sample(
        lambda x: F.fold(F.unfold(x, 2, padding=1), x.shape[2:], 2, padding=1), [T(2, 2, 3, N)]
    ),
    "along_the_batch": Sample(
        lambda x: (x.mean(0), x.softmax(0), x.cumprod(0), x.sort(0)[0], x.var(0)), [ROWS]
    ),
}


def sample_of(schema):
    sample = Sample(function_at(schema["place"], schema["name"]))
    for param, kind, _, default, keyword_only in schema["params"]:
        value = argument(schema["name"], param, kind, required=default is None)
        if default is None and not keyword_only:
            sample.args.append(value)
        elif value is not None:
            sample.kwargs[param] = value
    return sample


def every_op():
    """A sample for each overload, by a name that tells it from the others."""
    samples, seen, overloads = dict(OTHERS), set(), Counter()
    for schema in davy._C._schemas():
        name, params = schema["name"], tuple(schema["params"])
        if (name, params) in seen:
            continue
        seen.add((name, params))
        samples[f"{name}.{overloads[name]}"] = sample_of(schema)
        overloads[name] += 1
    return samples
