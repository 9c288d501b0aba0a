"""A softmax over very many classes of which few are frequent."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import davy
from davy import Tensor
from davy.nn.modules._layer import Device, DType
from davy.nn.modules.container import ModuleList, Sequential
from davy.nn.modules.linear import Linear
from davy.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the classes below `cutoffs[0]` directly, and each later range through a narrower layer."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(
            low >= high or high % 1 for low, high in pairwise([0, *self.cutoffs])
        ):
            rule = f"cutoffs must be rising integers from 1 to {n_classes - 1}"
            raise ValueError(f"AdaptiveLogSoftmaxWithLoss: {rule}, but got {self.cutoffs[:-1]}")
        self.in_features, self.n_classes, self.div_value, self.head_bias = (
            in_features,
            n_classes,
            div_value,
            head_bias,
        )
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            widths = in_features, int(in_features // div_value**depth), high - low
            self.tail.append(Sequential(*(Linear(*ends, False, device, dtype) for ends in pairwise(widths))))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each sample's target, and minus their mean."""
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            shapes = f"{list(input_.shape)} and {list(target_.shape)}"
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: each row needs one target, but the shapes are {shapes}"
            )
        rows, classes = davy.atleast_2d(input_), target_.reshape(-1, 1).long()
        if len(stray := classes[(classes < 0) | (classes >= self.n_classes)]):
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: {stray[0].item()} is none of the {self.n_classes} classes"
            )
        clusters = (classes >= classes.new_tensor(self.cutoffs)).sum(1, keepdim=True)
        entries = davy.where(clusters == 0, classes, clusters + (self.shortlist_size - 1))
        output = self.head(rows).log_softmax(1).gather(1, entries)
        for cluster, (low, layers) in enumerate(zip(self.cutoffs, self.tail, strict=False), 1):
            if len(members := (clusters[:, 0] == cluster).nonzero()[:, 0]):
                within = layers(rows[members]).log_softmax(1).gather(1, classes[members] - low)
                output = output.index_add(0, members, within)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        frequent, *clusters = (
            self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        )
        rare = [
            layers(input).log_softmax(-1) + chance for layers, chance in zip(self.tail, clusters, strict=True)
        ]
        return davy.cat([frequent, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each sample."""
        best = self.head(input).argmax(-1)
        if (rare := best >= self.shortlist_size).any():
            best[rare] = self.log_prob(input[rare]).argmax(-1)
        return best
