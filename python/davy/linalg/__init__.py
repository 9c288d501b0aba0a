"""Linear algebra."""

from davy._C import _LinAlgError
from davy.linalg._ops import *  # noqa: F403

LinAlgError = _LinAlgError
