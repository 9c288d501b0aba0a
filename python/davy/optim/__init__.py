"""Optimisers. `SGD`, `Adam`, `AdamW` and `Adagrad` update a parameter and its state in one native pass."""

from davy.optim import lr_scheduler, swa_utils
from davy.optim._adafactor import Adafactor
from davy.optim._muon import Muon
from davy.optim.adadelta import Adadelta
from davy.optim.adagrad import Adagrad
from davy.optim.adam import Adam
from davy.optim.adamax import Adamax
from davy.optim.adamw import AdamW
from davy.optim.asgd import ASGD
from davy.optim.lbfgs import LBFGS
from davy.optim.nadam import NAdam
from davy.optim.optimizer import Optimizer, preserve_state_dtype_on_load
from davy.optim.radam import RAdam
from davy.optim.rmsprop import RMSprop
from davy.optim.rprop import Rprop
from davy.optim.sgd import SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "preserve_state_dtype_on_load",
    "swa_utils",
]
