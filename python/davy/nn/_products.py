"""Rarely used forms of convolutions, matrix products and distances."""

from itertools import pairwise

import davy
from davy import Tensor

__all__ = ["conv_tbc", "grouped_mm", "pdist"]


def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` for an input `[time, batch, in]` and a weight `[kernel, in, out]`."""
    return (
        davy.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
        .permute(2, 0, 1)
        .contiguous()
    )


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance of each row from each later one, as one vector."""
    if input.dim() != 2 or not input.is_floating_point() or not p >= 0:
        given = f"{input.dtype} {list(input.shape)} and {p}"
        raise RuntimeError(
            f"pdist: the input must be a matrix of floats and p at least 0, but they are {given}"
        )
    if input.numel() == 0:
        return input.sum().expand(len(input) * (len(input) - 1) // 2).clone()
    rows, columns = davy.triu_indices(len(input), len(input), 1, device=input.device)
    return davy.cdist(input, input, p, "donot_use_mm_for_euclid_dist")[rows, columns]


def _groups(matrix: Tensor, dim: int, bounds: list[int]) -> list[Tensor]:
    """The matrices of a stack, or the stretches of one matrix along `dim`."""
    if matrix.dim() == 3:
        return list(matrix.unbind())
    sizes = [end - start for start, end in pairwise([*bounds, matrix.size(dim)])]
    if min(sizes) < 0:
        raise RuntimeError(
            f"grouped_mm: offs must rise from 0 to at most {matrix.size(dim)}, but is {bounds[1:]}"
        )
    return list(matrix.split(sizes, dim)[:-1])


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: davy.dtype | None = None,
) -> Tensor:
    """A product for each group: a matrix of a 3-d operand, or a stretch of a 2-d one, ending at `offs`."""
    ranks = mat_a.dim(), mat_b.dim()
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise RuntimeError(f"grouped_mm: there can be no bias, and out_dtype must be {mat_a.dtype}")
    if not set(ranks) <= {2, 3} or (offs is None) != (ranks == (3, 3)):
        raise RuntimeError(
            f"grouped_mm: operands have 2 or 3 dimensions, and offs is for those with 2; got {ranks}"
        )
    if offs is None:
        return mat_a.bmm(mat_b)
    if offs.dim() != 1 or offs.dtype != davy.int32:
        raise RuntimeError(f"grouped_mm: offs must be a vector of int32, not {offs.dtype} {list(offs.shape)}")
    bounds, shared = [0, *offs.tolist()], ranks == (2, 2)
    lefts, rights = _groups(mat_a, int(shared), bounds), _groups(mat_b, int(not shared), bounds)
    if len(lefts) != len(rights):
        raise RuntimeError(f"grouped_mm: the operands have {len(lefts)} and {len(rights)} groups")
    products = [left.mm(right) for left, right in zip(lefts, rights, strict=True)]
    if shared:
        return davy.stack(products)
    if mat_a.dim() == 2:
        return davy.cat([*products, mat_a.new_zeros(len(mat_a) - bounds[-1], mat_b.size(2))])
    return davy.cat([*products, mat_a.new_zeros(mat_a.size(1), mat_b.size(1) - bounds[-1])], 1)
