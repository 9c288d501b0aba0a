"""Compiles a training step for an H100 on a machine that has none. `gpu.py --h100` calls it.

A stand-in for davy's runtime keeps the StableHLO of each step, and runs nothing.
"""

from __future__ import annotations

import collections
import os
import re
import time
from typing import Any

import numpy as np

# The figures of an H100 SXM, as XLA's GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }  dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85000000000  memory_bandwidth: 3350000000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


def parse(text: str) -> Any:
    import jax.interpreters.mlir
    from jaxlib.mlir import ir

    with jax.interpreters.mlir.make_ir_context():
        return ir.Module.parse(text)


class Recording:
    """Has the interface of `davy.xla._runtime.Runtime`."""

    is_cuda, index, names, version = True, 0, ("H100",), "none"

    def __init__(self) -> None:
        self.texts: list[str] = []

    def memory(self, index: int) -> dict[str, int]:
        return {"bytes_limit": 80 << 30}

    def compile(self, text: str) -> int:
        self.texts.append(text)
        return re.findall(r"@main.* -> (.*)", text)[0].count("tensor<")

    def serialize(self, results: int) -> bytes:
        return b""

    def bytes_needed(self, results: int) -> int:
        return 0

    def entry(self, results: int) -> Any:
        return lambda arguments: [None] * results

    def upload(self, raw: Any, dtype: str) -> None:
        pass

    def download(self, status: None) -> Any:
        return np.zeros(32, np.uint8)

    def wait(self, array: None) -> None:
        pass


def compile_step(case: str, small: bool) -> str:
    """A row of the table, for the step that follows the one which makes the optimiser's state."""
    os.environ.update(JAX_PLATFORMS="cpu", DAVY_XLA_CACHE="")
    import jaxlib
    from gpu_models import step_of
    from jax.experimental import topologies

    import davy
    from davy.xla import _device, _runtime

    _runtime.Runtime = Recording
    recording, step = _device.runtime(), step_of(case, "cuda", small, lambda model: model)
    for _ in range(3):
        step()
    if on_host := davy.xla.metrics()["host_ops"]:
        raise SystemExit(f"{case}: these ops ran on the host: {on_host}")

    devices = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices
    text, options = recording.texts[-1], _runtime.compile_options()
    start = time.process_time()
    compiled = devices[0].client.compile(parse(text), jaxlib._jax.DeviceList(tuple(devices)), options)
    seconds, sizes = time.process_time() - start, compiled.get_compiled_memory_stats()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    memory += sizes.temp_size_in_bytes
    optimised = compiled.hlo_modules()[0].to_string()
    calls = collections.Counter(re.findall(r'(?:custom_call_target=|"kind":)"__([a-z]+)', optimised))
    named = ", ".join(f"{count} {name}" for name, count in sorted(calls.items()))
    return f"| {case} | {len(text.splitlines())} | {seconds:.0f} | {memory / 2**30:.1f} | {named} |"
