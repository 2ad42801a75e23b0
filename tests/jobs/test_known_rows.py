"""With --state, rows are learnt once, from whatever input they come."""

import json
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import driftspan as ds
from driftspan.io.tables import Block, Format, Layout, _text
from driftspan.jobs._known_rows import Keys, KnownRows
from driftspan.jobs._sieve import Sieve
from tests.tables import SENSORS, results, sample

FRAME = sample(900)
STATE = ("--state", "state", "--no-report")


@pytest.fixture
def feed(cli, monkeypatch):
    """Give a frame to `track` as a file or a pipe, and return how many rows the model has had."""
    monkeypatch.setattr(_text, "CHUNK_BYTES", 5000)

    def run(frame, how, *options, output="out"):
        if how == "pipe":
            cli("track", "-", *STATE, *options, stdin=frame.write_csv())
        else:
            getattr(frame, f"write_{how}")(f"in.{how}")
            cli("track", f"in.{how}", "-o", output, *STATE, *options)
        states = Path("state").glob("*.state") if Path("state").is_dir() else ["state"]
        return sum(ds.load(state).n_samples_seen_ for state in states)

    return run


def test_the_tail_recipe_can_be_restarted(cli):
    first = cli("monitor", "-", *STATE, stdin=FRAME[:500].write_csv())
    second = cli("monitor", "-", *STATE, stdin=FRAME.write_csv())
    assert "were skipped: 500." in second.stderr
    unbroken = cli("monitor", "-", stdin=FRAME.write_csv())

    def scores(text):
        return [(row["time"], row["score"]) for row in map(json.loads, text.splitlines())]

    assert scores(first.stdout + second.stdout) == scores(unbroken.stdout)
    third = cli("monitor", "-", *STATE, stdin=FRAME.write_csv())
    assert not third.stdout
    assert "already seen all" in third.stderr


def test_overlapping_exports_add_up_to_the_results_of_the_whole(cli, feed):
    for start, stop in (0, 400), (300, 700), (100, 200), (300, 700), (650, 900):
        feed(FRAME[start:stop], "csv")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["rows"], summary["rows_skipped"]) == (900, 50)
    FRAME.write_csv("whole.csv")
    cli("track", "whole.csv", "-o", "whole", "--no-report")
    assert results(Path("out")) == results(Path("whole"))


TABLES = {
    "wide": (FRAME, ()),
    "elapsed": (FRAME.with_columns(time=pl.int_range(900) / 10), ()),
    "devices": (FRAME.with_columns(dev=pl.Series(["a", "b", "c"] * 300)), ("--by", "dev")),
    # Rows that agree in time and values are readings all the same.
    "coarse": (
        FRAME[np.arange(900) // 2 * 2].with_columns(time=FRAME["time"][np.arange(900) // 5]),
        (),
    ),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "ways",
    [("pipe", "pipe"), ("csv", "pipe"), ("pipe", "parquet"), ("ndjson", "csv")],
    ids="-".join,
)
def test_rows_are_known_from_any_input(feed, table, ways):
    frame, options = TABLES[table]
    assert feed(frame[:600], ways[0], *options, output="first") == 600
    assert feed(frame[300:].select(frame.columns[::-1]), ways[1], *options) == 900


@pytest.mark.parametrize("how", ["pipe", "csv"])
def test_long_tables_may_overlap_from_the_middle_of_a_row(feed, how):
    readings = FRAME.unpivot(index="time", variable_name="tag").sort("time", "tag")
    on_change = (pl.col("tag") != "s7") | pl.Series(np.random.default_rng(0).random(7200) < 0.3)
    readings = readings.filter(on_change)
    feed(readings[:3003], how)
    feed(readings[2002:5005], how)
    assert feed(readings, how) == 900


@pytest.mark.parametrize("how", ["pipe", "csv"])
@pytest.mark.parametrize("shift", [0, -2000])
def test_another_recording_of_the_same_or_earlier_times_continues_the_model(feed, how, shift):
    at_rest = (pl.int_range(900) % 300 >= 200).alias("rest")
    ours, other = (
        frame.with_columns(pl.when(at_rest).then(0).otherwise(name).alias(name) for name in SENSORS)
        for frame in (FRAME, sample(900, seed=1))
    )
    times = np.datetime64("2024-03-01T00:00") + np.arange(900) + shift
    other = other.with_columns(time=times.astype(str))
    feed(ours, how)
    assert feed(other, how, output="other") == 1800
    assert feed(ours, how, output="again") == feed(other, how, output="other again") == 1800


def test_rows_that_fill_a_hole_or_were_corrected_are_learnt(feed):
    feed(pl.concat([FRAME[:300], FRAME[400:]]), "csv")
    corrected = FRAME.with_columns(s0=FRAME["s0"].clone().scatter(700, 5.0))
    assert feed(corrected, "csv") == 901


def test_a_pipe_that_repeats_itself_is_learnt_once(feed):
    assert feed(pl.concat([FRAME[:500], FRAME[499:600], FRAME[300:]]), "pipe") == 900


def test_rows_without_times_are_taken_for_new(feed):
    feed(FRAME.drop("time"), "pipe")
    assert feed(FRAME.drop("time"), "pipe") == 1800


def test_doubtful_dates_on_a_pipe_are_known_by_their_text(feed):
    frame = FRAME.with_columns(pl.col("time").str.replace("2024-03-01T", "01/03/2024 "))
    feed(frame[:300], "pipe")
    feed(frame[:500], "pipe")
    feed(frame[:700], "pipe", "--date-order", "mdy")
    assert feed(frame, "csv") == 900


def test_a_pipe_keeps_the_date_order_of_its_model(feed):
    frame = FRAME.with_columns(pl.col("time").str.replace("2024-03-01T", "03/01/2024 "))
    feed(frame[:500], "csv", "--date-order", "mdy")
    assert feed(frame[100:], "pipe") == 900


def test_a_signal_keeps_the_open_row_of_a_long_pipe(cli, monkeypatch):
    readings = FRAME[:50].unpivot(index="time", variable_name="tag").sort("time", "tag")
    decoded = _text.Text._decoded

    def then_signal(self):
        yield from decoded(self)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(_text.Text, "_decoded", then_signal)
    assert len(cli("track", "-", *STATE, stdin=readings.write_csv()).stdout.splitlines()) == 50


LAYOUT = Layout(["a", "b"], ["a", "b"], [], {}, Format("delimited", ".csv"), has_dates=True)
HISTORY = 200_000


def learnt(memory, rows, size=7001, seed=0, has_dates=True):
    """The numbers of the rows that pass, when they come in blocks of this size."""
    known, keys, passed = KnownRows(memory), Keys(LAYOUT, {}), [np.empty(0, int)]
    sieve = Sieve(known, has_dates=has_dates, is_long=False, is_wary=True)
    for part in [*np.split(rows, range(size, len(rows), size)), None]:
        if part is None:
            block = sieve.close()
        else:
            values = np.column_stack([np.sin(part + seed), part % 7])
            block = sieve.push(keys.given(Block(values, part, times=part.astype("datetime64[us]"))))
        if block:
            known.add(block.keys)
            passed.append(block.lines)
    return np.concatenate(passed)


@pytest.fixture(scope="module")
def history():
    memory = {}
    assert len(learnt(memory, np.arange(HISTORY))) == HISTORY
    return lambda: {"known": dict(memory["known"])}


@pytest.mark.parametrize("size", [37, 7001])
@pytest.mark.parametrize(
    "stretches",
    [
        [(180_000, 201_000)],
        [(1001, 3003)],
        [(-500, 2000), (199_000, 200_100)],
        [(50_000, 52_000), (51_990, 54_000), (53_999, 56_000), (20_001, 22_000)],
    ],
)
def test_old_rows_are_known_wherever_an_input_begins_and_ends(history, size, stretches):
    rows = np.concatenate([np.arange(*stretch) for stretch in stretches])
    expected = rows[(rows < 0) | (rows >= HISTORY)]
    np.testing.assert_array_equal(learnt(history(), rows, size), expected)


@pytest.mark.parametrize("size", [37, 7001])
def test_other_values_at_old_times_all_pass_in_order(history, size):
    rows = np.arange(1000, 9000)
    np.testing.assert_array_equal(learnt(history(), rows, size, seed=1), rows)


def test_without_dates_a_replay_is_known_and_a_new_input_does_not_wait(history):
    assert not len(learnt(history(), np.arange(3000), 37, has_dates=False))
    sieve = Sieve(KnownRows(history()), has_dates=False, is_long=False, is_wary=True)
    first = Block(np.ones((1, 2)), np.zeros(1, int), times=np.zeros(1, "datetime64[us]"))
    assert len(sieve.push(Keys(LAYOUT, {}).given(first))) == 1


def test_an_old_hole_is_filled(history):
    memory, rows = {}, np.arange(50_000)
    learnt(memory, np.delete(rows, slice(1003, 1008)))
    passed = learnt(memory, rows)
    assert set(passed) >= set(range(1003, 1008))
    assert len(passed) <= 5 + 64


def test_what_is_kept_of_the_rows_is_bounded(history):
    memory = history()
    assert not len(learnt(memory, np.arange(HISTORY)))
    learnt(memory, np.arange(HISTORY, 20 * HISTORY), 100_000)
    assert sum(part.nbytes for part in memory["known"].values()) < 120_000
    assert not len(learnt(memory, np.arange(20_000)))
