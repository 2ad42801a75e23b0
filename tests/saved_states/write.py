"""Write the files of the present format, just before its first release.

python -m tests.saved_states.write
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import soundfile

import driftspan as ds
from tests.contract.subjects import SUBJECTS, table
from tests.saved_states.released import FORMAT1, FORMAT2
from tests.video.scenes import read_clip, write_clip

COMMANDS = {
    "track": "track",
    "monitor": "monitor",
    "monitor_by": "monitor_by",
    "spectrum": "spectrum",
    "doa_snapshots": "doa_radio",
    "doa_sound": "doa_sound_interrupted",
    "video": "video",
}
"""Each archive, and the one of format 1 whose input and arguments it takes."""


def write_models():
    for name, subject in SUBJECTS.items():
        model, data = subject.make(), subject.data()
        cut = len(data) * 10 // 11
        subject.step(model, data[:cut])
        copy = FORMAT2 / f"{name}.state"
        ds.save(model, copy)
        notes = {"next": data[cut:], "expected": subject.step(ds.load(copy), data[cut:])}
        ds.save(model, copy, notes=notes)
    for model in ds.RobustPCA(2), ds.L1PCA(2):
        rest = table()[300:]
        notes = {"next": rest, "expected": model.fit(table()[:300]).transform(rest)}
        ds.save(model, FORMAT2 / f"{type(model).__name__}.state", notes=notes)


def keep_first_half(path):
    if path.suffix == ".csv":
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(lines[: len(lines) // 2 + 1]))
    elif path.suffix == ".npy":
        np.save(path, np.array_split(np.load(path), 2)[0])
    elif path.suffix == ".wav":
        (samples, rate), kind = soundfile.read(path), soundfile.info(path).subtype
        soundfile.write(path, samples[: len(samples) // 2], rate, kind)
    else:
        frames = read_clip(path, "bgr24")[0]
        write_clip(str(path), frames[: len(frames) // 2])


def write_command(name, folder):
    with zipfile.ZipFile(FORMAT1 / "commands" / f"{COMMANDS[name]}.zip") as archive:
        archive.extractall(
            folder, [m for m in archive.namelist() if not m.startswith(("out", "state"))]
        )
    arguments = json.loads((folder / "arguments.json").read_text())
    whole = (path := folder / arguments[1]).read_bytes()
    keep_first_half(path)
    program = [sys.executable, "-c", "from driftspan.cli import main; main()"]
    subprocess.run([*program, *arguments, "--no-report"], cwd=folder, check=True)
    path.write_bytes(whole)
    target = FORMAT2 / "commands" / f"{name}.zip"
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                # The summary of many streams names the state's folder in full.
                content = file.read_bytes().replace(f"{folder}/".encode(), b"")
                archive.writestr(file.relative_to(folder).as_posix(), content)


if __name__ == "__main__":
    (FORMAT2 / "commands").mkdir(parents=True)
    write_models()
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as scratch:
            write_command(command, Path(scratch).resolve())
