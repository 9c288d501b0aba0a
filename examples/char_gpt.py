"""Trains a small GPT to predict the next character of a text file, and prints a sample.

This is a plain PyTorch program: `davy run examples/char_gpt.py book.txt`.
The last tenth of the text is held out.
"""

import argparse
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WARM_UP_STEPS = 100


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before_attention = nn.LayerNorm(width, bias=False)
        self.project_in = nn.Linear(width, 3 * width, bias=False)
        self.project_out = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width, bias=False),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project_in(self.before_attention(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project_out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, characters: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.characters, self.positions = nn.Embedding(characters, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width, bias=False)
        for name, weight in self.named_parameters():
            # What each block adds to the stream starts smaller, the more blocks there are.
            adds = name.endswith(("project_out.weight", "feed_forward.3.weight"))
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers) if adds else 0.02)

    def forward(self, text: Tensor) -> Tensor:
        x = self.characters(text) + self.positions.weight[: text.shape[1]]
        return F.linear(self.norm(self.blocks(x)), self.characters.weight)


def loss_on(model: nn.Module, windows: Tensor) -> Tensor:
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


@torch.no_grad()
def validation_loss(model: nn.Module, text: Tensor, context: int) -> float:
    """The mean over the whole text, cut into windows that follow each other."""
    windows = text.unfold(0, context + 1, context)
    return sum(loss_on(model, part).item() * len(part) for part in windows.split(64)) / len(windows)


@torch.no_grad()
def sample(model: nn.Module, text: Tensor, context: int, length: int) -> list[int]:
    for _ in range(length):
        chances = (model(text[None, -context:])[0, -1] / 0.8).softmax(0)
        text = torch.cat([text, torch.multinomial(chances, 1)])
    return text.tolist()


def parse_arguments() -> tuple[argparse.Namespace, str]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="UTF-8 text")
    sizes = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12, "steps": 2000, "report": 500}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--sample", type=int, default=300, help="how many characters to write at the end")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    args = parser.parse_args()
    if min(getattr(args, name) for name in sizes) < 1 or args.width % args.heads:
        parser.error("sizes must be positive, and --width a multiple of --heads")
    try:
        text = args.file.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {args.file} as UTF-8 text: {error}")
    if len(text) < (least := 10 * (args.context + 1)):
        parser.error(f"{args.file} has {len(text)} characters, and this context needs {least}")
    return args, text


def main() -> None:
    args, text = parse_arguments()
    torch.manual_seed(args.seed)
    alphabet = sorted(set(text))
    ids = {character: index for index, character in enumerate(alphabet)}
    training, held_out = torch.tensor([ids[character] for character in text]).split(
        len(text) - len(text) // 10
    )
    windows = training.unfold(0, args.context + 1, 1)

    model = GPT(len(alphabet), args.context, args.width, args.heads, args.layers)
    forward = torch.compile(model) if args.compile else model
    matrices, vectors = ([each for each in model.parameters() if each.ndim == rank] for rank in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, args.lr, betas=(0.9, 0.99))

    def share_of_rate(step: int) -> float:
        return min((step + 1) / WARM_UP_STEPS, 0.55 + 0.45 * math.cos(math.pi * step / args.steps))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
    for step in range(1, args.steps + 1):
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bfloat16):
            loss = loss_on(forward, windows[torch.randint(len(windows), (args.batch,))])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % args.report == 0:
            print(f"step {step}: training loss {loss.item():.4f}", flush=True)

    print("".join(alphabet[index] for index in sample(model, held_out[:1], args.context, args.sample)))
    print(f"validation loss {validation_loss(model, held_out, args.context):.4f}")


if __name__ == "__main__":
    main()
