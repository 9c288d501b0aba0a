"""A deep-learning framework with a Rust core and PyTorch's API."""

# The order matters: the native module makes `_ops`, and the layers need the names above them.
# ruff: noqa: I001, E402, F401, F403

from math import e, inf, nan, pi

from davy._C import EndOfData
from davy._C import Generator, InternalError, OutOfMemoryError, Tensor, device, dtype, layout, memory_format
from davy._C import bfloat16, bool, complex64, complex128, float16, float32, float64
from davy._C import int8, int16, int32, int64, uint8
from davy._C import channels_last, channels_last_3d, contiguous_format, preserve_format, strided
from davy._C import from_numpy, get_num_threads, is_grad_enabled, is_inference_mode_enabled, set_num_threads
from davy._C import get_default_device, get_default_dtype, set_default_device, set_default_dtype
from davy._ops import *
from davy._ops import _dirichlet_grad, _sample_dirichlet, _standard_gamma, _standard_gamma_grad
from davy._types import Size, broadcast_shapes
from davy._limits import finfo, iinfo
from davy._types import Version as _Version
from davy import version

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64
newaxis = None

# The version of PyTorch whose behaviour this is, since libraries choose their code by it.
__version__ = _Version(version.__version__)

from davy._alias import alias_torch
from davy._contractions import einsum, tensordot
from davy._creation import BFloat16Tensor, BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor
from davy._creation import HalfTensor, IntTensor, LongTensor, ShortTensor
from davy._creation import as_tensor, from_dlpack, is_tensor, tensor
from davy.autograd import enable_grad, inference_mode, no_grad, set_grad_enabled
from davy.random import default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from davy.storage import UntypedStorage
from davy.storage import BFloat16Storage, BoolStorage, ByteStorage, CharStorage, ComplexDoubleStorage
from davy.storage import ComplexFloatStorage, DoubleStorage, FloatStorage, HalfStorage, IntStorage
from davy.storage import LongStorage, ShortStorage, Storage, TypedStorage, is_storage
from davy._buffers import asarray, from_file, frombuffer
from davy import safetensors, serialization
from davy.serialization import load, save
from davy._preferences import are_deterministic_algorithms_enabled, use_deterministic_algorithms
from davy._preferences import get_float32_matmul_precision, set_float32_matmul_precision
from davy._preferences import get_num_interop_threads, set_num_interop_threads
from davy._preferences import is_deterministic_algorithms_warn_only_enabled
from davy._symbolic import SymBool, SymFloat, SymInt, sym_float, sym_max, sym_min, sym_not
from davy._printing import set_printoptions
from davy._preferences import get_deterministic_debug_mode, set_deterministic_debug_mode, set_flush_denormal
from davy._symbolic import sym_int, sym_ite, sym_sqrt, sym_sum
from davy._preferences import is_warn_always_enabled, set_warn_always
from davy._ops import _assert_async
from davy.utils.dlpack import to_dlpack
from davy._foreach import *
from davy._small_functions import *
from davy._view_copies import *
from davy import signal
from davy import _tensor, autograd, linalg, random, return_types, special
from davy import fft
from davy import nn, optim, utils
from davy._layer_ops import *
from davy._recurrent_ops import *
from davy import _VF
from davy import accelerator, amp, backends, cuda, distributed
from davy import xla
from davy.amp import GradScaler, autocast
from davy.amp._state import *
from davy._C import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from davy import overrides
from davy import compiler
from davy.compiler import compile
from davy._executor import Executor
from davy import export
from davy._absent_types import *
from davy._checks import *
from davy._control_flow import *
from davy._lobpcg import *
from davy._native_forms import *
from davy import _missing

legacy_contiguous_format = contiguous_format
# The op table gives an alias in all of an op's places, but PyTorch has these as methods alone.
del absolute_, nelement  # noqa: F821

# Subpackages that are not imported above are imported on first use.
_missing.install()
