"""Where old programs find `Variable`."""

from davy.autograd import Variable

__all__ = ["Variable"]
