"""What each sensor should read, going by the others in the same row and the recent past."""

import math
from typing import NamedTuple

import numpy as np

from driftspan._types import Array
from driftspan.kernels.jit import nonallocating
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
    sampled,
)
from driftspan.state import snapshot_part

_MEMORY = 300.0
_SUSPECT = 6.0**2
# Without gaps the model only has to tell spikes, and a sample of the rows is enough for that.
ATTENTION_ROWS = 2000
_IDLE_STRIDE = 3
_FAR = 10.0
_ROWS_PER_SAMPLE = 3.0

_CLOCK = np.dtype([(name, "i8") for name in ("rows", "refreshed", "last_gap")])


@snapshot_part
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


@nonallocating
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
        now = clock["rows"] = clock["rows"] + 1
        clock["last_gap"] = now if n_missing else clock["last_gap"]
        stride = 1 if now - clock["last_gap"] < ATTENTION_ROWS else _IDLE_STRIDE
        if sampled(now, stride):
            if n_hidden > n_missing:
                judge(model, x, fit)
            note_steps(model, x)
            share = min(1.0, _FAR * usual / (distance + 1e-300))
            learn(model, x, fit, n_missing, share, np.inf)
        if now - clock["refreshed"] >= refresh_interval(now, 32 if stride == 1 else 160):
            forget(model, math.exp((clock["refreshed"] - now) / (_MEMORY * stride)))
            refresh(model, _ROWS_PER_SAMPLE, fit)
            clock["refreshed"] = now
