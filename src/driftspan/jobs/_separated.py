"""The files of `driftspan doa --separate`."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from driftspan._types import Array
from driftspan.doa import RadioTracker, Source, WidebandTracker
from driftspan.doa._separation import AnyTracker, channel_plan, separate_blocks
from driftspan.errors import import_extra
from driftspan.io.parts import Parts

SIGNALS = ("source_*.wav", "source_*.sigmf-data", "source_*.sigmf-meta")
_LONGEST_WAV_SAMPLES = 1_000_000_000  # Of four bytes each; RF64 takes more.


def write_signals(
    model: AnyTracker, blocks: Iterable[Array], rate_hz: float | None, parts: Parts
) -> None:
    """Write each source's signal, under its number in sources.csv."""
    sources = model.sources()
    with ExitStack() as stack:
        if isinstance(model, WidebandTracker):
            longest = max((source.end for source in sources), default=0) * model.sample_rate_hz
            form = "WAV" if longest < _LONGEST_WAV_SAMPLES else "RF64"
            open_sound, rate = (
                import_extra("soundfile", "audio").SoundFile,
                max(round(model.sample_rate_hz), 1),
            )
            files = [
                open_sound(parts.whole(f"source_{s.id}.wav"), "w", rate, 1, "FLOAT", format=form)
                for s in sources
            ]
        else:
            plan: list[Any] = [(model.carrier_hz, rate_hz)] * len(sources)
            if isinstance(model, RadioTracker):
                plan = channel_plan(model) if rate_hz else [(None, None)] * len(sources)
            for source, (frequency_hz, own_rate_hz) in zip(sources, plan, strict=True):
                text = json.dumps(
                    _metadata(source, frequency_hz, own_rate_hz, model.convention), indent=2
                )
                parts.whole(f"source_{source.id}.sigmf-meta").write_text(
                    text + "\n", encoding="utf-8"
                )
            files = [parts.whole(f"source_{source.id}.sigmf-data").open("wb") for source in sources]
        for file in files:
            stack.enter_context(file)
        for pieces in separate_blocks(model, blocks):
            for file, piece in zip(files, pieces, strict=True):
                file.write(piece if piece.dtype.kind == "f" else piece.astype("<c8").tobytes())


def _metadata(
    source: Source, frequency_hz: float | None, rate_hz: float | None, convention: str
) -> dict[str, Any]:
    about = {
        "core:datatype": "cf32_le",
        "core:version": "1.2.0",
        "core:description": f"The source at {source.azimuth_deg:.1f} {convention}",
    }
    tuning = {"core:frequency": frequency_hz} if frequency_hz else {}
    return {
        "global": about | ({"core:sample_rate": rate_hz} if rate_hz else {}),
        "captures": [{"core:sample_start": 0} | tuning],
        "annotations": [],
    }
