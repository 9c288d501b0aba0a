"""Continues a prompt, or answers it if the model has a chat template, with a model from the Hugging Face hub.

This is a plain PyTorch program: `davy run examples/generate.py "Why do miners need a safety lamp?"`.
"""

import argparse
import resource
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.prompt or args.tokens < 1 or not args.temperature >= 0:
        parser.error("the prompt must not be empty, --tokens must be positive, and --temperature 0 or more")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(args.prompt, return_tensors="pt")
    sampling = (
        {"do_sample": True, "temperature": args.temperature} if args.temperature else {"do_sample": False}
    )
    streamer = TextStreamer(tokenizer, skip_prompt=bool(tokenizer.chat_template), skip_special_tokens=True)

    torch.manual_seed(args.seed)
    start = time.perf_counter()
    tokens = model.generate(**inputs, **sampling, max_new_tokens=args.tokens, streamer=streamer)
    count, seconds = tokens.shape[1] - inputs["input_ids"].shape[1], time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{count} tokens in {model.dtype}, {count / seconds:.1f} a second; peak {peak:.0f} MiB",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
