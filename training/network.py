"""The mirage paper's two-layer probe, in PyTorch because scikit-learn's has no GELU."""

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from groundglass.probes.nonlinear import Network
from training.ridge import standardise

if TYPE_CHECKING:
    from training.families import Labelled

HIDDEN, LEARNING_RATE, MAX_EPOCHS, PATIENCE = 512, 0.03, 800, 15


def fit_network(known: Labelled, validation: Labelled, penalty: float) -> Network:
    """Full-batch Adam on a class-balanced loss. The epoch with the best balanced validation accuracy is kept."""
    [name], (x, mean, scale) = known.features, standardise(known.features)
    inputs, y = torch.tensor(x).float(), torch.tensor(known.y).float()
    asked = torch.tensor((validation.features[name] - mean) * scale).float()
    weights = torch.where(y == 1, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(x.shape[1], HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 1), nn.Flatten(0))
    # The penalty is against the sum of the rows' losses.
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=penalty / len(y))
    best, best_epoch, state = -1.0, 0, model.state_dict()
    for epoch in range(MAX_EPOCHS):
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(model(inputs), y, weights).backward()
        optimiser.step()
        with torch.no_grad():
            right = (model(asked) > 0).numpy() == validation.y
        if (accuracy := float(np.mean([right[validation.y == own].mean() for own in set(validation.y)]))) > best:
            best, best_epoch, state = accuracy, epoch, deepcopy(model.state_dict())
        elif epoch - best_epoch > PATIENCE:
            break
    first, first_bias, [second], [bias] = (value.numpy() for value in state.values())
    first = (first.T * scale[:, None]).astype(np.float32)
    return Network(name, first, (first_bias - mean @ first).astype(np.float32), second, float(bias))
