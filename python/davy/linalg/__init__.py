"""Linear algebra."""

from davy.linalg._ops import *  # noqa: F403
