"""The ways to combine the ranks' values."""

from __future__ import annotations

import enum

import davy


class ReduceOp(enum.Enum):
    """How a reduction combines the values of the ranks."""

    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7


setattr(ReduceOp, "RedOpType", ReduceOp)  # noqa: B010

_LOGICAL = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "BXOR": "LXOR"} | dict.fromkeys(
    ["PRODUCT", "MIN", "BAND"], "LAND"
)


def supports_complex(reduceOp: ReduceOp) -> bool:
    """Whether it can combine complex numbers."""
    return reduceOp in (ReduceOp.SUM, ReduceOp.AVG)


def mpi_name(caller: str, op: ReduceOp, dtype: davy.dtype) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{caller}: op must be a ReduceOp, not {type(op).__name__}")
    if dtype.is_complex and not supports_complex(op):
        raise ValueError(f"{caller}: complex tensors have only SUM and AVG, not {op.name}")
    if (dtype.is_floating_point and op.name.startswith("B")) or (dtype == davy.bool and op == ReduceOp.AVG):
        raise RuntimeError(f"{caller}: {op.name} is not defined for {dtype}")
    return (
        _LOGICAL[op.name] if dtype == davy.bool else {"AVG": "SUM", "PRODUCT": "PROD"}.get(op.name, op.name)
    )
