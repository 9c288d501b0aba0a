"""Optimisers, each of which updates a parameter and its state in one native pass."""

from davy.optim import lr_scheduler
from davy.optim.adagrad import Adagrad
from davy.optim.adam import Adam
from davy.optim.adamw import AdamW
from davy.optim.optimizer import Optimizer
from davy.optim.sgd import SGD

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
