"""Every layer, by family."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from davy.nn.modules.activation import *
from davy.nn.modules.adaptive import *
from davy.nn.modules.batchnorm import *
from davy.nn.modules.channelshuffle import *
from davy.nn.modules.container import *
from davy.nn.modules.conv import *
from davy.nn.modules.distance import *
from davy.nn.modules.dropout import *
from davy.nn.modules.flatten import *
from davy.nn.modules.fold import *
from davy.nn.modules.instancenorm import *
from davy.nn.modules.linear import *
from davy.nn.modules.linear_cross_entropy_options import *
from davy.nn.modules.loss import *
from davy.nn.modules.module import Module as Module
from davy.nn.modules.normalization import *
from davy.nn.modules.padding import *
from davy.nn.modules.pixelshuffle import *
from davy.nn.modules.pooling import *
from davy.nn.modules.rnn import *
from davy.nn.modules.sparse import *
from davy.nn.modules.transformer import *
from davy.nn.modules.upsampling import *

if not TYPE_CHECKING:
    # Only the classes: the submodule `utils` would otherwise displace `nn.utils`.
    __all__ = [name for name, value in globals().items() if isinstance(value, type)]
