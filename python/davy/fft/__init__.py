"""Discrete Fourier transforms."""

from davy.fft._ops import *  # noqa: F403
