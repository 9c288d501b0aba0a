"""The CPU's vector instructions."""

from davy import _C


def get_cpu_capability() -> str:
    """ "AVX512", "AVX2" or, for any other SIMD level, "DEFAULT"."""
    level = _C._simd_level().upper().replace("-", "")
    return level if level.startswith("AVX") else "DEFAULT"
