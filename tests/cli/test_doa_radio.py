"""`driftspan doa` on what software radios record."""

import json
import os
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
from scipy import signal

from driftspan.cli import main
from driftspan.doa import CircularArray, Emitter, make_capture
from driftspan.io.recordings import open_recording
from tests.doa.signals import RATE, SQUARE, circle, snapshots, sound
from tests.reports import Report

RING = CircularArray(5, radius_m=0.25)
EMITTERS = [Emitter(40, 20, 3e5), Emitter(200, 20, -5e5, 0.02)]
X = make_capture(RING, EMITTERS, 0.2)
BYTES = (X.view(np.float32) * 128 + 128).astype(np.uint8).tobytes()
CARRIER = "--array", "ring.csv", "--carrier-hz", 433.92e6
RADIO = *CARRIER, "--sample-rate-hz", 2.4e6, "--no-report"


@pytest.fixture(autouse=True)
def inputs(cli):
    np.savetxt("ring.csv", RING.positions, delimiter=",", header="x,y,z", comments="")
    np.save("in.npy", X)


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def write_sigmf(stem, content, captures, **about):
    Path(f"{stem}.sigmf-data").write_bytes(content)
    about = {f"core:{key}": value for key, value in about.items()}
    captures = [{f"core:{key}": value for key, value in each.items()} for each in captures]
    Path(f"{stem}.sigmf-meta").write_text(json.dumps({"global": about, "captures": captures}))


def read(address, *arguments):
    recording = open_recording(address, *arguments)
    try:
        return np.vstack(list(recording.blocks()))
    finally:
        recording.close()


@pytest.fixture
def piped(monkeypatch):
    def pipe(content):
        reader, writer = os.pipe()

        def write():
            with os.fdopen(writer, "wb") as file:
                file.write(content)

        threading.Thread(target=write, daemon=True).start()
        monkeypatch.setattr(sys, "stdin", os.fdopen(reader))

    yield pipe
    sys.stdin.close()


def test_every_form_of_a_capture_gives_the_same_transmissions(cli):
    assert "2 sources at 40.0" in cli("doa", "in.npy", *RADIO, "-o", "npy").stdout
    rows = pl.read_csv("npy/sources.csv")
    assert rows["source"].value_counts()["count"].sort().to_list() == [1, 4]
    assert summary("npy")["azimuth_deg"] == pytest.approx([40, 200], abs=1)
    assert summary("npy")["outputs"] == ["sources.csv", "summary.json"]

    Path("in.cu8").write_bytes(BYTES)
    (X.view(np.float32) * 32768).astype(">i2").tofile("in.bin")
    soundfile.write("in.wav", (X.view(np.float32) * 32768).astype(np.int16), 2_400_000)
    tuning = [{"sample_start": 0, "frequency": 433.92e6}]
    write_sigmf("in", BYTES, tuning, datatype="cu8", num_channels=5, sample_rate=2.4e6)
    for arguments in (
        ["in.cu8", *RADIO],
        ["in.bin", *RADIO, "--sample-type", "ci16_be"],
        ["in.wav", *CARRIER, "--no-report"],
        ["in.sigmf-meta", "--array", "ring.csv", "--no-report"],
    ):
        cli("doa", *arguments, "-o", "out", "--force")
        assert pl.read_csv("out/sources.csv").equals(rows)


def test_the_report_lists_the_sources(cli):
    cli("doa", "in.npy", *RADIO[:-1], "-o", "out")
    page = Report("out").markup
    bearings = [t["y"] for t in Report("out").charts[0]["data"] if t["yaxis"] == "y2"]
    assert set(np.concatenate(bearings[1::2]).round(-1)) == {40, 200}
    assert "434,22" in page or "434,219" in page


def test_a_live_run_lists_each_transmission_once_across_a_stop(cli, piped):
    samples = make_capture(RING, EMITTERS, 0.5).view(np.float32) * 128 + 128
    command = "doa", "-", *RADIO, "--sample-type", "cu8", "--state", "s", "-o", "out"
    for half in np.split(samples.astype(np.uint8), 2):
        piped(half.tobytes())
        with sys.stdin, pytest.raises(SystemExit, match="0"):
            main(list(map(str, command)))
    assert sorted(pl.read_csv("out/sources.csv")["transmission"]) == list(range(1, 12))
    assert pl.read_csv("out/events.csv")["id"].value_counts()["count"].to_list() == [1] * 9


def test_a_pipe_is_answered_for_each_transmission(capsys, piped):
    piped(BYTES)
    with pytest.raises(SystemExit):
        main(["doa", "-", "--sample-type", "cu8", *map(str, RADIO)])
    lines = [json.loads(text) for text in capsys.readouterr().out.splitlines()]
    assert sorted(round(line["azimuth_deg"], -1) for line in lines) == [40, 200, 200, 200, 200]


def test_a_grown_capture_gives_each_transmission_once(cli):
    cli("doa", "in.npy", *RADIO, "-o", "whole")
    for length in 100_000, 330_001, len(X):
        np.save("in.npy", X[:length])
        cli("doa", "in.npy", *RADIO, "-o", "out", "--state", "state")
    assert Path("out/sources.csv").read_bytes() == Path("whole/sources.csv").read_bytes()


@pytest.mark.parametrize(
    ("make", "options", "kind"),
    [
        (lambda: X, [], "iq"),
        (lambda: make_capture(RING, []), [], "iq"),
        (lambda: X[:5000], ["--snapshots"], "snapshots"),
        (lambda: X[:5000], ["--half-life", 100], "snapshots"),
        (lambda: snapshots(circle(5, 0.36), [40], 5000), ["--sample-rate-hz", 1e6], "snapshots"),
        (lambda: snapshots(circle(5, 0.36), [40], 70_000), [], "snapshots"),
        (lambda: signal.resample_poly(snapshots(circle(5, 0.36), [40], 1200), 4, 1), [], "iq"),
    ],
)
def test_snapshots_are_told_from_raw_iq(cli, make, options, kind):
    np.save("in.npy", make())
    cli("doa", "in.npy", *CARRIER, *options, "-o", "out", "--no-report")
    assert summary()["read_as"] == kind


def test_a_calibration_is_written_and_is_safe_in_its_folder(cli):
    wired = CircularArray(5, radius_m=0.25, gains=np.exp(2j * np.arange(5) ** 2))
    np.save("known.npy", make_capture(wired, [Emitter(70, 10, 1e5)]))
    np.save("in.npy", make_capture(wired, EMITTERS))
    assert "--calibrate" in cli("doa", "in.npy", *RADIO, "-o", "wrong").stdout
    cli("doa", "known.npy", *RADIO, "--calibrate", 70, "-o", "out")
    cli("doa", "in.npy", *RADIO, "--array", "out/array.csv", "-o", "out", "--force")
    assert summary()["azimuth_deg"] == pytest.approx([40, 200], abs=1)
    assert Path("out/array.csv").exists()


def test_separated_signals_are_valid_files(cli):
    import sigmf

    cli("doa", "in.npy", *RADIO, "--separate", "-o", "out")
    for source in summary()["sources"]:
        recording = sigmf.fromfile(f"out/source_{source['source']}.sigmf-meta")
        recording.validate()
        assert len(recording.read_samples()) == 0.2 * recording.get_global_field("core:sample_rate")
        assert abs(recording.get_captures()[0]["core:frequency"] - source["frequency_hz"]) < 5e3

    np.savetxt("square.csv", SQUARE, delimiter=",", header="x,y", comments="")
    soundfile.write("in.wav", sound(SQUARE, [100, 200], bursts=True), RATE)
    cli("doa", "in.wav", "--array", "square.csv", "--separate", "-o", "talk", "--no-report")
    lengths = [
        soundfile.info(f"talk/source_{n}.wav").duration
        for n in pl.read_csv("talk/sources.csv")["source"]
    ]
    assert lengths == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.npy", *RADIO, "--iq", "--every", 3], "raw IQ, to which --every does not apply"),
        (["in.npy", *RADIO, "--sample-type", "c12"], "no sample type"),
        (["ring.csv", *RADIO], "--sample-type"),
        (["short.npy", *RADIO, "--iq"], "give --snapshots"),
        (["pairs.wav", "--array", "ring.csv"], "pairs of I and Q"),
    ],
)
def test_bad_input_is_explained(cli, arguments, message):
    np.save("short.npy", X[:3000])
    soundfile.write("pairs.wav", np.zeros((100, 10)), RATE)
    assert message in " ".join(cli("doa", *arguments, "-o", "out", status=2).stderr.split())


def test_sigmf_headers_and_trailers_are_not_samples():
    parts = [b"HDR" + X[start : start + 100].tobytes() for start in (0, 100, 200)]
    captures = [{"sample_start": start, "header_bytes": 3} for start in (0, 100, 200)]
    write_sigmf(
        "in",
        b"".join(parts) + b"z" * 50,
        captures,
        datatype="cf32_le",
        num_channels=5,
        trailing_bytes=50,
    )
    np.testing.assert_array_equal(read("in.sigmf-meta"), X[:300])


@pytest.mark.parametrize("suffix", [".sigmf", ".sigmf.gz"])
def test_a_sigmf_archive(suffix):
    import sigmf

    write_sigmf(
        "in", BYTES[:3000], [{"sample_start": 0}], datatype="cu8", num_channels=5, version="1.2.0"
    )
    meta = json.loads(Path("in.sigmf-meta").read_text()) | {"annotations": []}
    sigmf.SigMFFile(meta, "in.sigmf-data").tofile(f"packed{suffix}")
    np.testing.assert_array_equal(read(f"packed{suffix}"), X[:300])


def test_a_collection_is_aligned_by_the_receivers_own_count():
    dropped = np.delete(X[:300, 1], slice(100, 120))
    write_sigmf(
        "a", X[7:300, 0].tobytes(), [{"sample_start": 0, "global_index": 7}], datatype="cf32_le"
    )
    captures = [{"sample_start": 0, "global_index": 0}, {"sample_start": 100, "global_index": 120}]
    write_sigmf("b", dropped.tobytes(), captures, datatype="cf32_le")
    streams = [["a", "hash"], {"name": "b", "hash": "hash"}]
    Path("set.sigmf-collection").write_text(json.dumps({"collection": {"core:streams": streams}}))
    np.testing.assert_array_equal(read("set.sigmf-collection"), X[np.r_[7:100, 120:300], :2])


@pytest.mark.parametrize(
    ("form", "subtype"), [("RF64", "PCM_16"), ("WAVEX", "PCM_24"), ("WAV", "FLOAT")]
)
def test_a_piped_wav_is_read_as_the_file_is(piped, form, subtype):
    soundfile.write("in.wav", sound(circle(6, 0.04), [40], 0.1), RATE, subtype, format=form)
    piped(Path("in.wav").read_bytes() + b"LIST" + struct.pack("<I", 40) + bytes(40))
    np.testing.assert_array_equal(read("-"), read("in.wav"))


@pytest.mark.parametrize("length", [0, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_placeholder_length_sets_no_end(piped, length):
    soundfile.write("in.wav", sound(SQUARE, [40], 0.1), RATE)
    content = Path("in.wav").read_bytes()
    at = content.index(b"data") + 4
    piped(content[:at] + struct.pack("<I", length) + content[at + 4 :])
    recording = open_recording("-")
    assert recording._header.n_bytes is None
    np.testing.assert_array_equal(np.vstack(list(recording.blocks())), read("in.wav"))
    recording.close()
