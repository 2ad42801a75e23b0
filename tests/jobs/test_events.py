"""Event messages, as `--events` prints them."""

import json
import os
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from driftspan.doa import CircularArray, Emitter, make_capture
from driftspan.jobs import _announcer, _silence
from driftspan.jobs._events import time_of_day
from driftspan.spectrum import make_deployment
from tests.doa.signals import RATE, SQUARE, sound
from tests.live import faulty_plant, piping, story, wait_for
from tests.video.scenes import visit


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


def told(outcome):
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def test_a_file_announces_the_rows_of_its_events_table(cli):
    faulty_plant().drop(range(500, 590)).to_csv("plant.csv", index=False)
    outcome = cli("monitor", "plant.csv", "-o", "out", "--events", "--no-report")
    messages, table = told(outcome), pd.read_csv("out/events.csv")
    assert [m["status"] for m in messages] == ["opened", "closed"] * 3
    closed = messages[1::2]
    assert [m["id"] for m in closed] == [m["id"] for m in messages[::2]]
    assert [(m["kind"], m["start"]) for m in closed] == list(
        zip(table.kind, table.start, strict=True)
    )
    assert closed[0]["start_time"] == "2024-01-01T05:00:00+01:00"
    assert closed[0]["text"].startswith("Out of line: flow (seen")
    assert "Results in out" in outcome.stderr
    assert story(told(cli("monitor", "plant.csv", "--events"))) == story(messages)


@pytest.mark.parametrize(
    ("spell", "expected"),
    [
        (lambda t: {"time": t.dt.strftime("%Y-%m-%dT%H:%M:%S-03:00")}, "09:00"),
        (lambda t: {"time": (t - pd.Timestamp(0)).dt.total_seconds().astype(int)}, "06:00"),
        (lambda t: {"date": t.dt.strftime("%d %b %Y"), "time": t.dt.strftime("%I:%M %p")}, "05:00"),
    ],
)
def test_any_spelling_of_the_time_gives_the_time_of_day(cli, spell, expected):
    table = faulty_plant()
    times = pd.DataFrame(spell(pd.to_datetime(table.pop("time"))))
    times.join(table).to_csv("plant.csv", index=False)
    first = told(cli("monitor", "plant.csv", "--events"))[0]
    assert first["start_time"] == f"2024-01-01T{expected}:00+01:00"


@pytest.mark.parametrize("folder", [[], ["-o", "out", "--no-report"]])
def test_a_restart_inside_an_event_changes_no_message(cli, folder):
    table = faulty_plant()
    table.to_csv("plant.csv", index=False)
    command = "monitor", "-", "--events", "--state", "s", *folder
    first = told(cli(*command, stdin=table[:320].to_csv(index=False)))
    assert [(m["status"], m["end_time"]) for m in first] == [("opened", None)]
    rest = told(cli(*command, stdin=table[320:].to_csv(index=False)))
    assert story(first + rest) == story(told(cli("monitor", "plant.csv", "--events")))


def test_an_event_that_nothing_can_carry_on_is_closed_as_interrupted(cli):
    table, command = faulty_plant(), ("monitor", "-", "--events")
    last = told(cli(*command, stdin=table[:320].to_csv(index=False)))[-1]
    assert (last["status"], last["interrupted"]) == ("closed", True)

    cli(*command, "--state", "s", stdin=table[:280].to_csv(index=False))
    checkpoint = Path("s").read_bytes()
    (opened,) = told(cli(*command, "--state", "s", stdin=table[280:320].to_csv(index=False)))
    Path("s").write_bytes(checkpoint)  # As after a kill, which took those rows from the model.
    *_, lost = told(
        cli(*command, "--state", "s", stdin=table[320:325].assign(flow=np.nan).to_csv(index=False))
    )
    assert (lost["id"], lost["status"], lost["interrupted"]) == (opened["id"], "closed", True)


def test_updates_are_rare(cli, monkeypatch):
    table = faulty_plant()
    table.loc[325:339, "level"] += 9
    monkeypatch.setattr("driftspan.io.tables._text.CHUNK_BYTES", 200)
    text = table[:400].to_csv(index=False)
    assert [m["status"] for m in told(cli("monitor", "-", "--events", stdin=text))] == [
        "opened",
        "closed",
    ]
    monkeypatch.setattr(_announcer, "_NEWS_AFTER_S", 0)
    opened, *updates, _ = told(cli("monitor", "-", "--events", stdin=text))
    assert 1 <= len(updates) <= 3
    assert "level" in updates[-1]["text"]
    assert "level" not in opened["text"]


@pytest.mark.parametrize("folder", [[], ["-o", "out", "--no-report"]])
def test_devices_have_ids_of_their_own_on_a_pipe_as_in_a_file(cli, folder):
    twins = pd.concat(faulty_plant().assign(device=name) for name in "ab").sort_index(kind="stable")
    twins.to_csv("fleet.csv", index=False)
    whole = told(cli("monitor", "fleet.csv", "--by", "device", "--events"))
    command = "monitor", "-", "--by", "device", "--events", "--state", "s", *folder
    piped = [
        m
        for half in (twins[:640], twins[640:])
        for m in told(cli(*command, stdin=half.to_csv(index=False)))
    ]
    assert story(piped) == story(whole)
    assert Counter(m["stream"] for m in {m["id"]: m for m in piped}.values()) == {"a": 2, "b": 2}


def test_two_plants_with_a_fault_at_one_time_have_different_ids(cli):
    texts = (faulty_plant(seed=seed).to_csv(index=False) for seed in (0, 1))
    one, other = (told(cli("monitor", "-", "--events", stdin=text))[0] for text in texts)
    assert one["start_time"] == other["start_time"]
    assert one["id"] != other["id"]


@pytest.fixture
def messages(monkeypatch):
    """Those that have been printed so far."""
    printed = []
    monkeypatch.setattr(_silence, "_LOOK_S", 0.02)
    monkeypatch.setattr(
        _announcer, "print_lines", lambda b: printed.extend(map(json.loads, b.splitlines()))
    )
    return printed


def test_a_silence_is_announced_while_it_lasts_and_only_once(cli, messages):
    table = faulty_plant().drop(range(500, 590))
    table.to_csv("plant.csv", index=False)

    def write(pipe):
        pipe.write(table[:500].to_csv(index=False))
        wait_for(lambda: any(m["kind"] == "offline" for m in messages[2:]))
        pipe.write(table[500:].to_csv(index=False, header=False))

    with piping(write):
        cli("monitor", "pipe", "--events", "--silent-after", 1)
    silence = [m for m in messages if m["kind"] != "deviation"]
    assert [(m["kind"], m["status"]) for m in silence] == [
        ("offline", "opened"),
        ("offline", "closed"),
        ("online", "opened"),
        ("online", "closed"),
    ]
    start, noticed = (datetime.fromisoformat(silence[0][key]) for key in ("start_time", "time"))
    assert (noticed - start).total_seconds() >= 1
    messages.clear()
    cli("monitor", "plant.csv", "--events")
    assert {m["id"] for m in messages if m["kind"] == "silent"} == {silence[0]["id"]}


def test_a_device_is_offline_only_while_the_others_speak(cli, messages):
    table = faulty_plant().drop(columns="time")

    def write(pipe):
        pipe.write(pd.concat(table[:2].assign(device=name) for name in "ab").to_csv(index=False))
        for row in range(2, 250):
            time.sleep(0.1)
            pipe.write(table[row : row + 1].assign(device="a").to_csv(index=False, header=False))
            if any(m.get("stream") == "b" for m in messages):
                break
        wait_for(lambda: "stream" not in messages[-1])

    with piping(write):
        cli("monitor", "pipe", "--by", "device", "--events", "--silent-after", 1, "--state", "s")
    assert [(m.get("stream"), m["kind"]) for m in messages] == [("b", "offline"), (None, "offline")]


@pytest.mark.parametrize(
    ("wait_s", "step_s", "is_current", "n_blocks", "patience_s"),
    [
        (1, 1, True, 50, 10),
        (60, 60, True, 50, 300),
        (0, 60, True, 50, 300),  # A backlog.
        (0.1, 60, True, 50, 300),  # One that comes slowly.
        (0.1, 60, False, 50, 10),  # An old file, played fast.
        (0, 0, False, 1, 30),
    ],
)
def test_patience_follows_the_streams_pace(wait_s, step_s, is_current, n_blocks, patience_s):
    pulse, start = _silence._Pulse(None), np.datetime64(int(time.time()) * is_current, "s")
    for k in range(n_blocks):
        outage_s = 9999 * (k > 40)
        pulse.beat(k * wait_s + outage_s, np.array([start + k * step_s + outage_s]))
    assert pulse.patience_s == pytest.approx(patience_s)


def test_motion_is_opened_while_it_lasts(cli):
    frames, command = (
        np.array(visit()),
        ("video", "-", "--raw", "64x48", "--events", "--state", "s"),
    )
    before = time_of_day(time.time() - 2)
    (opened,) = told(cli(*command[:-2], stdin=frames[:40].tobytes()))[:1]
    assert (opened["kind"], opened["status"], opened["start_frame"]) == ("motion", "opened", 35)
    assert before < opened["start_time"] <= opened["time"]
    whole = told(cli(*command, stdin=frames.tobytes()))
    assert [(m["id"], m["status"]) for m in whole] == [
        (opened["id"], "opened"),
        (opened["id"], "closed"),
    ]


def test_a_busy_band_is_one_event_across_a_restart(cli):
    idle = make_deployment(300, noise_db=0.5, duty_cycle=0, snr_db=10).reports_db
    idle[200:260] += 10
    table = pd.DataFrame(idle).add_prefix("rx")
    command = "spectrum", "-", "--events", "--idle-rows", "0:150", "--state", "s"
    halves = [
        told(cli(*command, stdin=half.to_csv(index=False))) for half in (table[:230], table[230:])
    ]
    (opened,), (closed,) = halves
    assert (closed["id"], closed["kind"], closed["status"]) == (opened["id"], "busy", "closed")
    assert (closed["start"], closed["end"]) == (200, 259)


def test_a_talker_is_an_event_each_time_it_speaks(cli):
    np.savetxt("square.csv", SQUARE, delimiter=",", header="x,y", comments="")
    speech = sound(SQUARE, [100])[:RATE]
    soundfile.write("in.wav", np.vstack([speech, np.zeros((3 * RATE, 4)), speech]), RATE)
    os.utime("in.wav", (3605, 3605))
    messages = told(cli("doa", "in.wav", "--array", "square.csv", "--events"))
    assert messages[0]["start_time"].startswith("1970-01-01T02:00:00")
    assert messages[0]["time_is_estimated"]
    assert [m["status"] for m in messages] == ["opened", "closed"] * 2
    assert [m["start_s"] for m in messages[::2]] == pytest.approx([0, 4], abs=0.3)
    assert [m["azimuth_deg"] for m in messages] == pytest.approx([100] * 4, abs=2)


def test_each_transmission_is_an_event(cli):
    ring = CircularArray(5, radius_m=0.25)
    np.savetxt("ring.csv", ring.positions, delimiter=",", header="x,y,z", comments="")
    np.save("in.npy", make_capture(ring, [Emitter(40, 20, 3e5), Emitter(200, 20, -5e5, 0.02)], 0.2))
    radio = "--carrier-hz", 433.92e6, "--sample-rate-hz", 2.4e6, "--no-report", "-o", "out"
    messages = told(cli("doa", "in.npy", "--array", "ring.csv", *radio, "--events"))
    table = pd.read_csv("out/sources.csv")
    for status in "opened", "closed":
        assert sorted(m["transmission"] for m in messages if m["status"] == status) == sorted(
            table.transmission
        )
    assert any("434.2" in m["text"] for m in messages)
