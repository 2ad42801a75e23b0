"""The first run."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

from benchmarks import _sound
from benchmarks._harness import DRIFTSPAN, Table, watch_process
from benchmarks.commands import sensor_frame
from benchmarks.video import generated_clip, write_h264
from driftspan.doa import make_crossing
from driftspan.spectrum import make_deployment

# The `src` folder of another version, to be measured beside this one.
OTHER = os.environ.get("DRIFTSPAN_OTHER_SRC")


def run(data: Path | None) -> Iterator[Table]:
    table = Table(
        "With an empty kernel cache",
        "Wall seconds of a new process on a small generated input, with its report: the first "
        "time, and the next.",
        [
            "Command",
            "First",
            "Later",
            *["Other: first", "Later", "Share of its wait"] * bool(OTHER),
        ],
    )
    with tempfile.TemporaryDirectory() as name:
        for title, arguments in _commands(Path(name)).items():
            ours = _first_and_later(arguments)
            if not OTHER:
                table.add(title, *ours)
                continue
            other = _first_and_later(arguments, PYTHONPATH=OTHER)
            table.add(title, *ours, *other, f"{(ours[0] - ours[1]) / (other[0] - other[1]):.0%}")
    yield table


def _first_and_later(arguments: list[object], **environment: str) -> list[float]:
    with tempfile.TemporaryDirectory() as name:
        command = [*DRIFTSPAN, *arguments, "-o", Path(name, "out"), "--force"]
        environment["NUMBA_CACHE_DIR"] = str(Path(name, "cache"))
        return [watch_process(command, 0.05, **environment)[0] for _ in range(2)]


def _commands(folder: Path) -> dict[str, list[object]]:
    """Write the inputs, and return each command's arguments."""
    sensor_frame(5000, 38).write_csv(table := folder / "table.csv")
    write_h264(clip := folder / "clip.mp4", generated_clip("")[0], 1)
    _, positions, sound, _ = next(_sound.rooms())
    soundfile.write(talk := folder / "talk.wav", sound / np.abs(sound).max(), _sound.RATE)
    np.savetxt(mics := folder / "mics.csv", positions, delimiter=",", header="x,y", comments="")
    np.save(snapshots := folder / "snapshots.npy", make_crossing().snapshots)
    np.savetxt(line := folder / "line.csv", np.arange(20) / 2, header="x_wavelengths", comments="")
    site = make_deployment(300)
    pl.from_numpy(site.reports_db).write_csv(reports := folder / "reports.csv")
    pl.DataFrame({"distance_m": site.distances_m}).write_csv(distances := folder / "distances.csv")
    return {
        "`demo`": ["demo"],
        "`track`": ["track", table],
        "`monitor`": ["monitor", table],
        "`video`": ["video", clip],
        "`doa`, sound": ["doa", talk, "--array", mics],
        "`doa`, snapshots": ["doa", snapshots, "--array", line],
        "`spectrum`": ["spectrum", reports, "--distances", distances],
    }
