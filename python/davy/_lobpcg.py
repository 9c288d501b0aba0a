"""The extreme eigenpairs of symmetric matrices."""

from __future__ import annotations

from typing import Any

import davy
from davy._C import Tensor

__all__ = ["lobpcg"]


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: None = None,
    ortho_iparams: dict[str, int] | None = None,
    ortho_fparams: dict[str, float] | None = None,
    ortho_bparams: dict[str, bool] | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest `w`, the most extreme first, and the `V` with `A @ V = B @ V * w`.

    It takes them from a full decomposition, in cubic time, so the result is the one at which the iteration
    would converge, whatever its start, preconditioner and limits. `k` defaults to the columns of `X`, or 1.
    """
    if tracker is not None:
        raise NotImplementedError("lobpcg: davy solves the problem directly, so there are no steps to track")
    if method not in (None, "ortho", "basic"):
        raise ValueError(f"lobpcg: the method must be 'ortho' or 'basic', not {method!r}")
    if A.dim() < 2 or A.size(-1) != A.size(-2) or (B is not None and B.shape != A.shape):
        shapes = [list(matrix.shape) for matrix in (A, B) if matrix is not None]
        raise AssertionError(f"lobpcg: A and B must be square matrices of one shape, not {shapes}")
    size, count = A.size(-1), k if k is not None else 1 if X is None else X.size(-1)
    if not 0 < count <= size:
        raise ValueError(f"lobpcg: k must be from 1 to the matrix's size, {size}, not {count}")

    solve: Any = davy.linalg.solve_triangular
    lower = None if B is None else davy.linalg.cholesky(B)
    reduced = A if lower is None else solve(lower, solve(lower, A, upper=False).mH, upper=False)
    values, vectors = davy.linalg.eigh(reduced)
    if X is None and not A.is_meta:
        # PyTorch draws a start for each matrix, and later random numbers must follow on from there.
        for _ in range(A.shape[:-2].numel()):
            davy.randn(size, n or count, dtype=A.dtype, device=A.device)
    if largest is None or largest:
        values, vectors = values.flip(-1), vectors.flip(-1)
    values, vectors = values[..., :count].contiguous(), vectors[..., :count].contiguous()
    return values, vectors if lower is None else solve(lower.mH, vectors, upper=True)
