import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile

from driftspan.cli import main
from driftspan.io import recordings
from driftspan.io.geometry import read_array
from driftspan.jobs.doa import DoaJob
from tests.doa.signals import RATE, SQUARE, line, snapshots, sound
from tests.reports import Report

TALKERS = sound(SQUARE, [100, 200], bursts=True)
RADIO = snapshots(line(8), [110, 65], 1500).astype(np.complex64)
SOUND_RUN = ["doa", "in.wav", "--array", "square.csv", "--sources", 2]
RADIO_RUN = ["doa", "in.npy", "--array", "line.csv", "--carrier-hz", 299_792_458]


@pytest.fixture(autouse=True)
def inputs(cli):
    np.savetxt("square.csv", SQUARE, delimiter=",", header="x,y", comments="")
    np.savetxt("line.csv", line(8), delimiter=",", header="x,y", comments="")
    soundfile.write("in.wav", TALKERS, RATE)
    np.save("in.npy", RADIO)


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def write_sigmf(stem, samples):
    Path(f"{stem}.sigmf-data").write_bytes(np.ascontiguousarray(samples).tobytes())
    about = {"datatype": "cf32_le", "sample_rate": 1e6, "num_channels": samples.shape[1]}
    meta = {
        "global": {f"core:{key}": value for key, value in (about | {"version": "1.2.0"}).items()},
        "captures": [{"core:sample_start": 0, "core:frequency": 299_792_458}],
        "annotations": [],
    }
    Path(f"{stem}.sigmf-meta").write_text(json.dumps(meta))


def test_sound_gives_directions_and_a_report(cli):
    assert "counter-clockwise from +x" in cli(*SOUND_RUN, "-o", "out").stdout
    assert summary()["azimuth_deg"] == pytest.approx([100, 200], abs=1)
    last = pl.read_csv("out/directions.csv").row(-1, named=True)
    assert sorted([last["azimuth_1_deg"], last["azimuth_2_deg"]]) == pytest.approx(
        [100, 200], abs=2
    )
    assert len(Report("out").charts) == 2


def test_flac_real_npy_and_compass(cli):
    soundfile.write("in.flac", TALKERS, RATE)
    np.save("real.npy", TALKERS)
    for name, *extra in ["in.flac"], ["real.npy", "--sample-rate-hz", RATE]:
        cli("doa", name, *SOUND_RUN[2:], *extra, "--compass", "-o", "out", "--force", "--no-report")
        assert summary()["azimuth_deg"] == pytest.approx([250, 350], abs=1)


def test_npy_sigmf_and_a_collection_agree(cli):
    import sigmf

    cli(*RADIO_RUN, "-o", "out")
    assert summary()["azimuth_deg"] == pytest.approx([-20, 25], abs=0.3)
    write_sigmf("all", RADIO)
    for channel in range(8):
        write_sigmf(f"c{channel}", RADIO[:, [channel]])
    sigmf.SigMFCollection([f"c{channel}.sigmf-meta" for channel in range(8)]).tofile("set")
    for name in "all.sigmf-meta", "all.sigmf-data", "set.sigmf-collection":
        cli(
            "doa",
            name,
            "--array",
            "line.csv",
            "-o",
            "other",
            "--force",
            "--no-report",
            "--every",
            7,
        )
        rows = pl.read_csv("other/directions.csv").drop("time_s")
        assert rows.equals(pl.read_csv("out/directions.csv")[::7])


@pytest.mark.parametrize("run", [SOUND_RUN, RADIO_RUN])
def test_a_broken_run_resumes_to_the_same_results(cli, monkeypatch, run):
    cli(*run, "--every", 3, "-o", "whole")
    monkeypatch.setattr(recordings, "_BLOCK_VALUES", 3001)
    run, write, calls = [*run, "--every", 3, "-o", "out", "--state", "s"], DoaJob._count, []

    def fail_on_the_third_block(job, result):
        calls.append(result)
        if len(calls) == 3:
            raise OSError("the power failed")
        write(job, result)

    monkeypatch.setattr(DoaJob, "_count", fail_on_the_third_block)
    cli(*run, "--checkpoint-seconds", 0, status=2)
    assert "carrying on" in cli(*run).stderr
    for name in "directions.csv", "summary.json", "report.html":
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_grown_file_carries_on_and_another_gets_its_own_summary(cli):
    run = [*SOUND_RUN, "--no-report", "--state", "s"]
    cli(*SOUND_RUN, "--no-report", "-o", "whole")
    for length in 10_001, len(TALKERS):
        soundfile.write("in.wav", TALKERS[:length], RATE)
        cli(*run, "-o", "out")
    assert Path("out/directions.csv").read_bytes() == Path("whole/directions.csv").read_bytes()
    soundfile.write("in.wav", sound(SQUARE, [10, 300], bursts=True), RATE)
    cli(*run, "-o", "next")
    assert summary("next")["azimuth_deg"] == pytest.approx([10, 300], abs=1.5)
    assert "n_sources=2" in cli(*run, "--sources", 1, "-o", "third", status=2).stderr


def test_a_pipe_is_answered_frame_by_frame(capsys, monkeypatch):
    soundfile.write("short.wav", sound(SQUARE, [100], seconds=0.4), RATE)
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(Path("short.wav").read_bytes())
    monkeypatch.setattr(sys, "stdin", os.fdopen(reader))
    with sys.stdin, pytest.raises(SystemExit):
        main(["doa", "-", "--array", "square.csv"])
    lines = [json.loads(text) for text in capsys.readouterr().out.splitlines()]
    assert len(lines) == 24
    assert lines[-1]["azimuth_1_deg"] == pytest.approx(100, abs=1)


def test_silence_has_no_source(cli):
    soundfile.write("in.wav", 0 * TALKERS, RATE)
    np.save("in.npy", snapshots(line(8), [0], 3000, on=0))
    for run in SOUND_RUN, [*RADIO_RUN, "--sources", 1]:
        assert "No source" in cli(*run, "-o", "out", "--force").stdout
        assert summary()["azimuth_deg"] == []


def test_aliasing_is_warned_of(cli):
    run = cli(*SOUND_RUN, "--band-hz", 300, 8000, "-o", "out", "--no-report")
    assert "aliasing limit of 3,728 Hz" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.wav", "--array", "line.csv"], "4 channels, and the array has 8 sensors"),
        (
            ["in.wav", "--array", "square.csv", "--sources", 5],
            "5 sources were asked for, and the array has 4",
        ),
        (["in.wav", "--array", "square.csv", "--smoothing"], "--smoothing does not apply"),
        (["in.npy", "--array", "line.csv"], "--carrier-hz"),
        (["line.csv", "--array", "line.csv"], "line.csv is not a WAV"),
        (["absent.wav", "--array", "line.csv"], "absent.wav: No such file"),
        (["turned.npy", "--array", "line.csv"], "transpose"),
        (["tiny.wav", "--array", "square.csv"], "too few for one frame"),
        (["lone.sigmf-meta", "--array", "line.csv"], "not a whole SigMF"),
    ],
)
def test_bad_input_is_explained(cli, arguments, message):
    np.save("turned.npy", RADIO.T)
    soundfile.write("tiny.wav", TALKERS[:100], RATE)
    Path("lone.sigmf-meta").write_text("{")
    assert message in cli("doa", *arguments, "-o", "out", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "0,0\n1,0\n1,0.5\n",
        "\ufeffMic;Y (cm);X (cm)\r\na;0;0\r\nb;0;100\r\nc;50,0;100\r\n",
        "id,x_mm,y_mm,z\n1,0,0,0\n2,1000,0,0\n3,1000,500,0\n",
    ],
)
def test_array_tables_as_people_save_them(text):
    Path("a.csv").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(
        read_array(Path("a.csv")).positions, [[0, 0, 0], [1, 0, 0], [1, 0.5, 0]]
    )


@pytest.mark.parametrize("header", ["", "x", "X (m)"])
def test_evenly_spaced_positions_are_not_a_counter(header):
    np.savetxt("a.csv", np.arange(20), "%d", header=header, comments="")
    assert read_array(Path("a.csv")).spacing == 1


def test_array_table_with_wiring():
    Path("a.csv").write_text("channel,x_wavelengths,gain_db,phase_deg\n2,0,0,0\n0,0.5,20,90\n")
    array = read_array(Path("a.csv"))
    assert (array.in_metres, array.channels.tolist()) == (False, [2, 0])
    np.testing.assert_allclose(array.gains, [1, 10j], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,0\n1,\n2,1\n", "line 3: y is not a number"),
        ("x,y_in\n0,0\n1,1\n", "'y_in'"),
        ("1,0,0\n2,0.1,0\n3,0,0.1\n", "Add a header"),
        ("x,y\n#REF!,0.5\n0.5,0\n0,0.5\n1,1\n", "line 2"),
        ("x,y\nmm,mm\n0,0\n40,0\n0,40\n", "line 2"),
        ("east,north\n0,0\n1,1\n", "none of them"),
    ],
)
def test_bad_array_tables(cli, text, message):
    Path("a.csv").write_text(text)
    assert message in cli("doa", "in.wav", "--array", "a.csv", "-o", "out", status=2).stderr
