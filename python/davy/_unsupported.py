"""The names of PyTorch that libraries import, or test types against, but that do no work in davy.

Modules are named without `torch.`. One that has no file is made from these tables.
"""

from __future__ import annotations

import enum
import types
import typing
from typing import Any

import davy

# Each raises NotImplementedError when it is called.
STAND_INS = {
    "": "Event Stream vmap sparse_coo_tensor sparse_csr_tensor quantize_per_tensor",
    "_C": "Graph Value ScriptModule",
    "_custom_ops": "get_ctx",
    "_dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    "_higher_order_ops.associative_scan": "associative_scan",
    "_subclasses": "FakeTensor FakeTensorMode",
    "ao.quantization": "DeQuantStub QConfig QuantStub convert fuse_modules prepare quantize_dynamic",
    "cuda": "CUDAGraph graph make_graphed_callables",
    "distributed": "DeviceMesh FileStore HashStore PrefixStore Store TCPStore init_device_mesh",
    "distributed._composable.fsdp": "fully_shard",
    "distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "distributed.algorithms.ddp_comm_hooks.default_hooks": (
        "bf16_compress_hook bf16_compress_wrapper fp16_compress_hook fp16_compress_wrapper"
    ),
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": (
        "PowerSGDState batched_powerSGD_hook powerSGD_hook"
    ),
    "distributed.device_mesh": "DeviceMesh init_device_mesh",
    "distributed.fsdp": (
        "CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy fully_shard"
    ),
    "distributed.fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel",
    "distributed.optim": "ZeroRedundancyOptimizer",
    "distributed.tensor": "DTensor distribute_tensor",
    "distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "func": "grad grad_and_value hessian jacfwd jacrev jvp vjp vmap",
    "fx": "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace",
    "fx.graph_module": "_CodeOnlyModule _copy_attr",
    "fx.node": "Node Target",
    "fx.proxy": "Proxy",
    "hub": "help list load",
    "jit": "RecursiveScriptModule ScriptFunction ScriptModule freeze load save script trace",
    "library": "Library",
    "nn.attention.flex_attention": "AuxRequest BlockMask create_block_mask flex_attention",
    "onnx": "export",
    "onnx.symbolic_opset11": "",
    "optim": "SparseAdam",
    "quantization": "DeQuantStub QuantStub convert prepare quantize_dynamic",
    "sparse": "addmm mm softmax sum",
}

TENSOR_LACKS = """
    ccol_indices chalf coalesce col_indices crow_indices dequantize eig grad_dtype hash_tensor index
    indices int_repr ipu is_coalesced lstsq module_load mtia name q_per_channel_axis q_per_channel_scales
    q_per_channel_zero_points q_scale q_zero_point qscheme reinforce resize_as_sparse_
    row_indices slice_inverse smm solve sparse_mask sparse_resize_ sparse_resize_and_clear_ sspaddmm
    symeig to_mkldnn to_padded_tensor to_sparse to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc
    to_sparse_csr values volatile xpu
"""

_REASONS = {
    "jit": "davy has no TorchScript; the model runs as it is, and davy.export saves it as a program",
    "fx": "davy has no FX; davy.export gives a model's graph",
    "func.": "davy has no function transforms; autograd.functional has Jacobians and Hessians",
    "vmap": "davy has no function transforms",
    "sparse": "davy has no sparse tensors",
    "quantiz": "davy has no quantised tensors",
    "fsdp": "davy does not shard models; DistributedDataParallel keeps a whole one on each rank",
    "onnx": "davy cannot write ONNX; davy.export saves a program",
    "cuda": "davy reaches GPUs through XLA, which has no such control",
    "hub.load.": "davy does not fetch and run a repository's code; import the model's package",
}


def reason(name: str, otherwise: str = "davy does not support it") -> str:
    words = name.lower().replace("_", ".") + "."
    return next((text for word, text in _REASONS.items() if f".{word}" in words), otherwise)


def _no(*args: Any, **kwargs: Any) -> bool:
    """False."""
    return False


def _zero(*args: Any, **kwargs: Any) -> int:
    """Zero."""
    return 0


def _nothing(*args: Any, **kwargs: Any) -> None:
    """Does nothing, since davy lacks what it would affect."""


def _mark(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Gives back what it decorates, since davy lacks the compiler that the mark is for."""
    return function if callable(function) or isinstance(function, property | str) else _mark


def _marker(*args: Any, **kwargs: Any) -> Any:
    """A decorator that changes nothing, since davy lacks the compiler that the mark is for."""
    return _mark


class _BroadcastingList:
    def __class_getitem__(cls, item: Any) -> Any:
        return list[item]


class _Placement:
    """Says how a sharded tensor would lie on the ranks. davy has no such tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


_PLACEMENTS = {name: type(name, (_Placement,), {}) for name in ("Partial", "Placement", "Replicate", "Shard")}
_DispatchKey = enum.Flag("_DispatchKey", "CPU CUDA Meta Autograd AutocastCPU AutocastCUDA AutocastXPU")
_ABSENT_DEVICE: dict[str, Any] = {"is_available": _no, "device_count": _zero}
_ABSENT_DEVICE |= dict.fromkeys(["empty_cache", "manual_seed", "synchronize"], _nothing)

# These have the effect, or give the answer, that is right when the feature is never on.
ANSWERS: dict[str, dict[str, Any]] = {
    "": {"torch": davy},
    "_C": {
        "DispatchKey": _DispatchKey,
        "DispatchKeySet": _DispatchKey,
        "_get_tracing_state": _nothing,
        "_log_api_usage_once": _nothing,
    },
    "_dynamo": dict.fromkeys(["allow_in_graph", "assume_constant_result"], _mark)
    | dict.fromkeys(["graph_break", "mark_dynamic", "mark_static", "mark_static_address"], _nothing),
    "_dynamo.utils": {"is_compile_supported": _no},
    "_inductor.config": {"triton": types.SimpleNamespace()},
    "backends.mkl": {"is_available": _no},
    "backends.mkldnn": {"is_available": _no, "enabled": True},
    "compiler": dict.fromkeys(["allow_in_graph", "assume_constant_result"], _mark)
    | {"is_dynamo_compiling": _no, "cudagraph_mark_step_begin": _nothing},
    "distributed": {"is_ucc_available": _no, "is_xccl_available": _no},
    "distributed.elastic.multiprocessing.errors": {"record": _mark},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS | {"_StridedShard": _PLACEMENTS["Shard"]},
    "fx": {"wrap": _mark},
    "fx.graph_module": {"_USER_PRESERVED_ATTRIBUTES_KEY": "_user_preserved_attributes"},
    "jit": dict.fromkeys(
        "_overload _overload_method _script_if_tracing export ignore interface".split(), _mark
    )
    | {"script_if_tracing": _mark, "unused": _mark, "is_scripting": _no, "is_tracing": _no}
    | {"Final": typing.Final, "annotate": lambda the_type, the_value: the_value},
    "jit.annotations": {name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Tuple")}
    | {f"BroadcastingList{rank}": _BroadcastingList for rank in (1, 2, 3)},
    "mps": _ABSENT_DEVICE,
    "nn.attention.flex_attention": {"_DEFAULT_SPARSE_BLOCK_SIZE": 128},
    "onnx": {"is_in_onnx_export": _no, "register_custom_op_symbolic": _nothing},
    "onnx.symbolic_helper": {"parse_args": _marker},
    "utils._python_dispatch": {"is_traceable_wrapper_subclass": _no},
    "xpu": _ABSENT_DEVICE
    | {"is_initialized": _no, "is_current_stream_capturing": _no, "manual_seed_all": _nothing},
}


def has_module(name: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for module in (*STAND_INS, *ANSWERS))
