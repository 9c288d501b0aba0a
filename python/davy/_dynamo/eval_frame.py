"""Where libraries look for the class of compiled modules."""

from davy.compiler import _Compiled as OptimizedModule

__all__ = ["OptimizedModule"]
