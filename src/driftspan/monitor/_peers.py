"""What each sensor should read, going by the others in the same row and the recent past."""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import kernel
from driftspan.monitor._gaussian import (
    Fit,
    Gaussian,
    expect,
    explain,
    forget,
    judge,
    learn,
    measure,
    new_fit,
    new_gaussian,
    note_steps,
    refresh,
    refresh_interval,
)
from driftspan.state import storable

_MEMORY = 300.0
_SUSPECT = 6.0**2
_FAR = 10.0
_ROWS_PER_SAMPLE = 3.0

_CLOCK = np.dtype([(name, "i8") for name in ("rows", "refreshed", "due")])


@storable("monitor.Peers")
class Peers(NamedTuple):
    """A Gaussian with a short memory that learns each row at once."""

    model: Gaussian
    fit: Fit
    clock: Array
    surprise: Array


def new_peers(n: int) -> Peers:
    """A model of n sensors that has seen nothing."""
    model = new_gaussian(n)
    return Peers(model, new_fit(model), np.zeros(1, _CLOCK), np.zeros(n))


@kernel
def consult_peers(peers: Peers, X: Array, learning: bool, opinion: Array) -> None:
    """Fill `opinion` with each cell's expected value, given the rest of its row."""
    model, fit, clock = peers.model, peers.fit, peers.clock[0]
    for t in range(len(X)):
        x = X[t]
        n_missing = judge(model, x, fit)
        distance, usual = measure(model, fit)
        n_hidden = explain(model, fit, n_missing, _SUSPECT, peers.surprise)
        expect(model, fit, n_hidden, opinion[t])
        if not learning:
            continue
        if n_hidden > n_missing:
            judge(model, x, fit)
        note_steps(model, x)
        learn(model, x, fit, n_missing, min(1.0, _FAR * usual / (distance + 1e-300)), np.inf)
        now = clock["rows"] = clock["rows"] + 1
        if now >= clock["due"]:
            forget(model, math.exp((clock["refreshed"] - now) / _MEMORY))
            refresh(model, _ROWS_PER_SAMPLE)
            clock["refreshed"], clock["due"] = now, now + refresh_interval(now, 32)
