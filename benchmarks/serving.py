"""A model as a step that runs an exported program, or a session of ONNX Runtime on as many threads."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def exported(model: nn.Module, inputs: tuple[Tensor, ...]) -> Callable[[], Any]:
    program = torch.export.export(model.requires_grad_(False), inputs).module()
    return lambda: program(*inputs)


def onnx(model: nn.Module, inputs: tuple[Tensor, ...]) -> Callable[[], Any]:
    import onnxruntime

    file, names = io.BytesIO(), [f"input{index}" for index in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, file, input_names=names, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    feeds = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
    return lambda: session.run(None, feeds)[0]
