"""Workloads that go through transformers, on pretrained models from the hub."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, logging
from workloads import Step, Wrap, training

PROMPT, TOKENS = "The safety lamp was invented so that miners could", 32

logging.set_verbosity_error()
logging.disable_progress_bar()


def generation(name: str, dtype: torch.dtype, wrap: Wrap) -> Step:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    # bfloat16 is rounded differently, so there only the first tokens are compared.
    compared = prompt.input_ids.shape[1] + (TOKENS if dtype == torch.float32 else 1)

    def step() -> torch.Tensor:
        tokens = model.generate(**prompt, do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
        return tokens[:, :compared]

    return step


def fine_tuning(length: int, wrap: Wrap) -> Step:
    """Batches of 8 sequences, up to half of each padding, with dropout and AdamW."""
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased").train()
    tokens, labels = torch.randint(1000, 20000, (8, length)), torch.randint(2, (8,))
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (8, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    return training(optimizer, lambda: model(tokens, attention_mask=mask.long(), labels=labels).loss)


WORKLOADS: dict[str, Callable[[Wrap], Step]] = {
    "distilgpt2": partial(generation, "distilbert/distilgpt2", torch.float32),
    "smollm2": partial(generation, "HuggingFaceTB/SmolLM2-135M-Instruct", torch.float32),
    "smollm2_bfloat16": partial(generation, "HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    "distilbert_8x32": partial(fine_tuning, 32),
    "distilbert_8x64": partial(fine_tuning, 64),
}
