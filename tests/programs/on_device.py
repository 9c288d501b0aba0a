"""Trains the benchmark's models and a DistilBERT on the xla device, under a schedule. Run it with `davy run`.

It fails unless the first losses are the CPU's, no op runs on the host, and three compilations are enough.
"""

import argparse
import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import workloads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--small", action="store_true", help="fewer layers and rows")
parser.add_argument("--pretrained", help="a DistilBERT to start from, in place of a tiny random one")
parser.add_argument("--steps", type=int, default=100)
options = parser.parse_args()
ROWS = 4 if options.small else 32


def classify(model, inputs, labels):
    return F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())


def mlp():
    def loss(model, left, right, sign):
        return F.margin_ranking_loss(model(left), model(right), sign, margin=3.0)

    data = torch.randn(64, 3), torch.randn(64, 3), torch.randn(64, 1).sign()
    return workloads.actor(), lambda parameters: torch.optim.Adam(parameters, 1e-5), loss, data


def convolutional():
    stem, side = [workloads.conv_norm(3, 16, 3, 1), nn.ReLU()], 8 if options.small else 32
    model = workloads.resnet(stem, [16] if options.small else [16, 32, 64], 10)
    data = torch.randn(ROWS, 3, side, side), torch.randint(10, (ROWS,))
    return model, lambda parameters: torch.optim.SGD(parameters, 1e-3, momentum=0.9), classify, data


def text_cnn():
    class Model(nn.Sequential):
        def forward(self, tokens):
            return self[2](self[1](self[0](tokens).mT).tanh().amax(2))

    head = nn.Sequential(nn.Linear(128, 96), nn.Linear(96, 2))
    model = Model(nn.Embedding(33256, 128), nn.Conv1d(128, 128, 3, padding=1), head)
    data = torch.randint(33256, (ROWS, 64)), torch.randint(2, (ROWS,))
    return model, lambda parameters: torch.optim.Adagrad(parameters, 1e-4), classify, data


def attention():
    width, layers, shape = (32, 1, (2, 8)) if options.small else (128, 4, (12, 64))
    model = workloads.Transformer(65, width, 4, layers, 65, causal=True)
    return (
        model,
        lambda parameters: torch.optim.AdamW(parameters, 1e-4),
        classify,
        torch.randint(65, (2, *shape)),
    )


def distilbert():
    from transformers import DistilBertConfig
    from transformers import DistilBertForSequenceClassification as Model

    if options.pretrained:
        model, words = Model.from_pretrained(options.pretrained), 30000
    else:
        model, words = (
            Model(DistilBertConfig(vocab_size=99, dim=16, n_layers=1, n_heads=2, hidden_dim=32)),
            99,
        )
    mask = (torch.arange(12) < torch.tensor([[12], [9], [5], [7]])).long()
    data = torch.randint(words, (4, 12)), mask, torch.tensor([0, 1, 1, 0])
    rate = 5e-5 if options.pretrained else 1e-2

    def loss(model, tokens, mask, labels):
        return model(tokens, attention_mask=mask, labels=labels).loss

    return model.train(), lambda parameters: torch.optim.AdamW(parameters, rate), loss, data


def train(build, device, steps):
    torch.manual_seed(0)
    model, make_optimizer, loss_of, data = build()
    optimizer, losses = make_optimizer(model.to(device).parameters()), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model, *(tensor.to(device) for tensor in data))
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


for name in options.names or ["mlp", "convolutional", "attention", "distilbert"]:
    torch.xla.reset_metrics()
    losses, metrics = train(globals()[name], "xla", options.steps), torch.xla.metrics()
    print(f"{name}: loss {losses[0]:.4f} to {losses[-1]:.4f}, {metrics}", flush=True)
    assert metrics["host_fallbacks"] == 0 and metrics["compilations"] + metrics["disk_hits"] <= 3
    # Dropout draws other numbers on the device.
    tolerance = 0.25 if name == "distilbert" else 1e-3
    for ours, theirs in zip(losses, train(globals()[name], "cpu", 3), strict=False):
        assert math.isclose(ours, theirs, rel_tol=tolerance), (ours, theirs)
    assert losses[-1] < losses[0] * (0.2 if name == "distilbert" else 1)
