"""Element types and layouts that libraries keep in tables, but that no davy tensor has."""

from __future__ import annotations

from typing import Any

from davy import _C

__all__ = [
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "jagged",
    "sparse_coo",
    "sparse_csc",
    "sparse_csr",
    "uint16",
    "uint32",
    "uint64",
]


class _Absent:
    """Passes `isinstance`. An op refuses it under the name of its real class, which says why."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name


def _absent(kind: type, name: str, **attributes: Any) -> Any:
    members = {"name": name, "__class__": kind, "__module__": "davy", **attributes}
    return type(f"torch.{name}, which davy lacks", (_Absent,), members)()


def _unsigned(bits: int) -> _C.dtype:
    return _absent(
        _C.dtype,
        f"uint{bits}",
        itemsize=bits // 8,
        is_floating_point=False,
        is_complex=False,
        is_signed=False,
    )


def _small_float(name: str, fraction_bits: int, least: float, greatest: float) -> _C.dtype:
    flags = {"is_floating_point": True, "is_complex": False, "is_signed": not name.endswith("fnu")}
    return _absent(_C.dtype, name, itemsize=1, _range=(fraction_bits, least, greatest), **flags)


uint16, uint32, uint64 = map(_unsigned, (16, 32, 64))
float8_e4m3fn = _small_float("float8_e4m3fn", 3, 2.0**-6, 448.0)
float8_e4m3fnuz = _small_float("float8_e4m3fnuz", 3, 2.0**-7, 240.0)
float8_e5m2 = _small_float("float8_e5m2", 2, 2.0**-14, 57344.0)
float8_e5m2fnuz = _small_float("float8_e5m2fnuz", 2, 2.0**-15, 57344.0)
float8_e8m0fnu = _small_float("float8_e8m0fnu", 0, 2.0**-127, 2.0**127)
float4_e2m1fn_x2 = _small_float("float4_e2m1fn_x2", 1, 1.0, 6.0)
sparse_coo, sparse_csr, sparse_csc, jagged = (
    _absent(_C.layout, name) for name in ("sparse_coo", "sparse_csr", "sparse_csc", "jagged")
)
