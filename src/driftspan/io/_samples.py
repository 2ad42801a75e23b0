"""Samples that are stored one after another, with no framing."""

import re
from dataclasses import dataclass

import numpy as np

from driftspan._types import Array
from driftspan.errors import InputError

# SigMF's names, in which "s" may stand for "i", as it does in the names of files.
_NAME = re.compile(r"([cr])(f32|f64|[isu]8|[isu]16|[isu]32)(?:_([lb])e)?")


@dataclass(frozen=True)
class SampleType:
    component: np.dtype
    is_complex: bool

    @classmethod
    def named(cls, name: str) -> "SampleType":
        if not (match := _NAME.fullmatch(name.lower())):
            raise InputError(
                f"{name!r} is no sample type. The usual ones are cu8, ci8, ci16 and cf32; "
                "r in place of c is real, and _be at the end is big-endian."
            )
        order, kind = ">" if match[3] == "b" else "<", match[2][0].replace("s", "i")
        return cls(np.dtype(f"{order}{kind}{int(match[2][1:]) // 8}"), match[1] == "c")

    @property
    def n_bytes(self) -> int:
        return self.component.itemsize * (1 + self.is_complex)

    def decode(self, data: bytes, n_channels: int) -> Array:
        """Whole rows in single precision. Integers are scaled to [-1, 1)."""
        n_rows = len(data) // (self.n_bytes * n_channels)
        count = n_rows * n_channels * (1 + self.is_complex)
        values = np.frombuffer(data, self.component, count).astype(np.float32)
        if self.component.kind != "f":
            full_scale = 2.0 ** (8 * self.component.itemsize - 1)
            if self.component.kind == "u":
                values -= full_scale
            values *= 1 / full_scale
        return (values.view(np.complex64) if self.is_complex else values).reshape(-1, n_channels)
