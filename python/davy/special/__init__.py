"""Special functions."""

from davy.special._ops import *  # noqa: F403
