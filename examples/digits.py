"""Trains a small convolutional net on scikit-learn's 8x8 images of handwritten digits.

This is a plain PyTorch program: `davy run examples/digits.py` runs it on davy.
"""

import argparse

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from tqdm import trange

BATCH_SIZE = 32


def build_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    digits = load_digits()
    images = torch.from_numpy(digits.images).float().unsqueeze(1) / 16
    labels = torch.from_numpy(digits.target).long()
    shuffled = torch.randperm(len(images))
    test, train = shuffled[: len(images) // 5], shuffled[len(images) // 5 :]

    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    progress = trange(args.epochs, desc="training", unit="epoch")
    for _ in progress:
        total = 0.0
        for batch in train[torch.randperm(len(train))].split(BATCH_SIZE):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        schedule.step()
        progress.set_postfix(loss=f"{total / len(train):.3f}")

    model.eval()
    with torch.no_grad():
        correct = model(images[test]).argmax(dim=1) == labels[test]
    print(f"test accuracy {correct.float().mean().item():.2f}")


if __name__ == "__main__":
    main()
