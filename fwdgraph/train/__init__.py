"""Training: a step is one graph of forward pass, backward pass and update, compiled like any other."""

from fwdgraph.train.epochs import History
from fwdgraph.train.optimisers import SGD, Adam, AdamW
from fwdgraph.train.trainer import Trainer

__all__ = ["SGD", "Adam", "AdamW", "History", "Trainer"]
