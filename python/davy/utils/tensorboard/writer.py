"""`tensorboardX`'s writer, with PyTorch's arguments and for davy's tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NoReturn

import davy
from davy import Tensor
from davy.utils._pytree import tree_map_only

try:
    import tensorboardX  # type: ignore
except ModuleNotFoundError as error:
    error.add_note("hint: utils.tensorboard needs `pip install 'davy[tensorboard]'`")
    raise

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter"]

FileWriter, RecordWriter = tensorboardX.FileWriter, tensorboardX.RecordWriter


def _as_array(tensor: Tensor) -> Any:
    return (tensor.float() if tensor.dtype == davy.bfloat16 else tensor).numpy(force=True)


def _for_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def add(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, _as_array, (args, kwargs))
        return method(*args, **kwargs)

    return add


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes numbers, histograms, images and text to `log_dir`, by default a new folder under `runs`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        folder = log_dir and os.fspath(log_dir)
        super().__init__(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """The folder of the log."""
        return str(self.log_dir)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Logs a number, in single precision. TensorBoard shows both styles of record alike."""
        if double_precision:
            raise NotImplementedError("add_scalar: double_precision=True is unsupported")
        super().add_scalar(tag, scalar_value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Logs a run's settings and results, in a folder of their own."""
        if hparam_domain_discrete:
            raise NotImplementedError("add_hparams: hparam_domain_discrete is unsupported")
        settings = {
            name: value.item() if getattr(value, "size", None) == 1 else value
            for name, value in hparam_dict.items()
        }
        super().add_hparams(settings, metric_dict, run_name, global_step)

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Unsupported, since it needs TorchScript."""
        raise NotImplementedError("add_graph: davy has no TorchScript; an exported program has to_dot()")


for _name in dir(SummaryWriter):
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _for_tensors(getattr(SummaryWriter, _name)))
