"""The layers' ops as functions. They are native: no Python runs between a call and its kernel."""

from davy.nn._ops import *  # noqa: F403
