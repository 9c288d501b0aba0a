"""The kinds of training script that people start from."""

import struct
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from report import case, main
from torch import nn
from torchvision import datasets, transforms


def digits(transform):
    """Files in MNIST's format, whose images have a bright row for their label."""
    rng, folder = np.random.default_rng(0), Path("data/MNIST/raw")
    folder.mkdir(parents=True, exist_ok=True)
    labels, images = rng.integers(0, 10, 96, np.uint8), rng.integers(0, 90, (96, 28, 28), np.uint8)
    images[np.arange(96), 2 * labels + 4] = 255
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 96, 28, 28) + images.tobytes()
        )
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 96) + labels.tobytes())
    return datasets.MNIST("data", transform=transform)


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@case
def classifier():
    data = digits(transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.13,), (0.31,))]))
    loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True, num_workers=1)
    layers = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 12 * 12, 10), nn.LogSoftmax(1))
    optimizer = torch.optim.Adadelta(model.parameters())
    schedule, losses = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7), []
    for _ in range(2):
        losses += [step(optimizer, F.nll_loss(model(images), labels)) for images, labels in loader]
        schedule.step()
    return losses


@case
def variational_autoencoder():
    loader = torch.utils.data.DataLoader(digits(transforms.ToTensor()), batch_size=16, shuffle=True)
    encode = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 16))
    decode = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 784), nn.Sigmoid())
    optimizer, losses = torch.optim.Adam([*encode.parameters(), *decode.parameters()]), []
    for images, _ in loader:
        mean, log_variance = encode(images).chunk(2, 1)
        guess = decode(mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance))
        divergence = 0.5 * torch.sum(mean.pow(2) + log_variance.exp() - 1 - log_variance)
        losses.append(
            step(optimizer, F.binary_cross_entropy(guess, images.view(-1, 784), reduction="sum") + divergence)
        )
    return losses


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = (
            nn.Embedding(30, 16),
            nn.LSTM(16, 16, 2, dropout=0.2),
            nn.Linear(16, 30),
        )
        self.head.weight = self.embed.weight

    def forward(self, words):
        self.body.flatten_parameters()
        return self.head(self.body(self.embed(words))[0])


class Attending(nn.Transformer):
    def __init__(self):
        super().__init__(d_model=16, nhead=2, dim_feedforward=32, num_encoder_layers=2, num_decoder_layers=1)
        self.embed, self.decoder = nn.Embedding(30, 16), nn.Linear(16, 30)

    def forward(self, words):
        mask = torch.log(torch.tril(torch.ones(len(words), len(words))))
        return self.decoder(self.encoder(self.embed(words) * 4, mask=mask))


def language_model(model):
    words, losses = (torch.arange(240) ** 2 % 30).view(4, -1).t().contiguous(), []

    def loss_at(model, start):
        return F.cross_entropy(
            model(words[start : start + 9]).view(-1, 30), words[start + 1 : start + 10].view(-1)
        )

    for start in range(0, 50, 10):
        model.zero_grad()
        losses.append(loss_at(model, start))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad, alpha=-2)
    torch.save(model, "model.pt")
    model = torch.load("model.pt", weights_only=False).eval()
    with torch.no_grad():
        return losses, loss_at(model, 3), torch.multinomial(model(words[:5])[-1].softmax(1), 1)


@case
def lstm_language_model():
    return language_model(Recurrent())


@case
def transformer_language_model():
    return language_model(Attending())


@case
def sine_waves_by_lbfgs():
    waves = torch.sin((torch.arange(25) + torch.randint(40, (6, 1))).double() / 4)
    cell, head = nn.LSTMCell(1, 8).double(), nn.Linear(8, 1).double()
    optimizer = torch.optim.LBFGS([*cell.parameters(), *head.parameters()], lr=0.8, max_iter=5)

    def closure():
        optimizer.zero_grad()
        state, guesses = None, []
        for column in waves[:, :-1].split(1, dim=1):
            state = cell(column, state)
            guesses.append(head(state[0]))
        (loss := nn.MSELoss()(torch.cat(guesses, 1), waves[:, 1:])).backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(3)]


if __name__ == "__main__":
    main()
