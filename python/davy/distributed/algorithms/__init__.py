"""Ways of training on top of the collectives."""

from davy.distributed.algorithms.join import Join

__all__ = ["Join"]
