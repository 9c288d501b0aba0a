"""The layers' ops as functions. Most are native: no Python runs between a call and its kernel."""

from davy import Tensor as Tensor
from davy import _ops
from davy.nn._attention import multi_head_attention_forward as multi_head_attention_forward
from davy.nn._losses import *  # noqa: F403
from davy.nn._ops import *  # noqa: F403
from davy.nn._products import *  # noqa: F403
from davy.nn._sizing import *  # noqa: F403
from davy.overrides import handle_torch_function as handle_torch_function
from davy.overrides import has_torch_function as has_torch_function
from davy.overrides import has_torch_function_unary as has_torch_function_unary
from davy.overrides import has_torch_function_variadic as has_torch_function_variadic

relu_, rrelu_ = _ops.relu_, _ops.rrelu_
# The op table gives an in-place form in all of an op's places, but PyTorch has these at the top level alone.
del sigmoid_, tanh_  # noqa: F821
