"""How `linear_cross_entropy` cuts its batch."""

import re
from dataclasses import dataclass

import davy

__all__ = ["LinearCrossEntropyOptions"]


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """Asks for logits in chunks of `batch_chunk_size` rows, by default about as large as the input.

    Chunks compute in `acc_dtype`, and at least in float32, under every `acc_policy`.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: davy.dtype | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|aspect_ratio(:[1-9]\d*)?", self.chunking_method or "auto"):
            raise ValueError(
                f"chunking_method must be 'auto' or 'aspect_ratio[:N]', not {self.chunking_method!r}"
            )
        if self.batch_chunk_size is not None and self.batch_chunk_size <= 0:
            raise ValueError(f"batch_chunk_size must be positive, not {self.batch_chunk_size}")
