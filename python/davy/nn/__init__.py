"""Layers, losses and the `Module` class that holds them together."""

from davy.nn import functional as functional
from davy.nn import init as init
from davy.nn import utils as utils
from davy.nn.modules import *  # noqa: F403
from davy.nn.parameter import Buffer as Buffer
from davy.nn.parameter import Parameter as Parameter
