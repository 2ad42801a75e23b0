"""Times are understood, and rows reach a model in their order."""

import datetime

import numpy as np
import polars as pl
import pytest

from driftspan.io.tables import _file, _sort, _text
from driftspan.jobs.track import TrackJob
from tests.tables import SENSORS, results, sample

FRAME = sample(600)
VALUES = FRAME.select(SENSORS).to_numpy()
START = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)


def table(spell, hours, title="time"):
    moments = [START + datetime.timedelta(hours=hour) for hour in hours]
    rows = (
        f"{spell(moment)};{np.sin(k):.4f};{np.cos(k):.4f}\n" for k, moment in enumerate(moments)
    )
    naive = [moment.replace(tzinfo=None) for moment in moments]
    return f"{title};a;b\n" + "".join(rows), np.array(naive, "datetime64[us]")


@pytest.mark.parametrize(
    "spell",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H.%M.%S",
        "%d/%m/%y %H:%M",
        "%y-%m-%d %H:%M",
        "%m/%d/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d %m %Y %H:%M",
        "%d-%b-%y %H:%M:%S",
        "%B %d, %Y %H:%M",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        lambda t: f"{t.month}/{t.day}/{t.year}" + f" {t.hour}:00" * (t.hour > 0),
        lambda t: t.astimezone(datetime.timezone(datetime.timedelta(hours=t.day % 3))).isoformat(),
        lambda t: int(t.timestamp()),
        lambda t: int(t.timestamp()) * 1000,
        lambda t: t.timestamp() / 86400 + 25569,
    ],
)
@pytest.mark.parametrize("days", [5, 20])
def test_every_spelling_gives_the_same_times(read, spell, days):
    text, times = table(spell if callable(spell) else lambda t: t.strftime(spell), range(24 * days))
    layout, block = read(text)
    assert layout.has_dates
    np.testing.assert_array_equal(block.times, times)


@pytest.mark.parametrize(
    ("title", "spell"),
    [
        ("Date;Time", "%d.%m.%Y;%H:%M"),
        ("Date;Time", "%d/%m/%Y;%H.%M.%S"),
        ("year;month;day;hour", "%Y;%m;%d;%H"),
    ],
)
def test_a_time_in_several_columns(read, title, spell):
    text, times = table(lambda t: t.strftime(spell), range(400), title)
    np.testing.assert_array_equal(read(text).block.times, times)


def test_a_doubtful_day_and_month_is_named(read):
    text, times = table(lambda t: t.strftime("%m/%d/%Y %H:%M"), range(20))
    assert "--date-order" in read(text).layout.notes[0]
    assert not read(text, pipe=True).layout.has_dates
    np.testing.assert_array_equal(read(text, True, date_order="mdy").block.times, times)


def nearly_sorted(rows):
    return np.argsort(rows + np.random.default_rng(0).normal(0, 2, len(rows)))


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows[::-1],
        nearly_sorted,
        lambda rows: nearly_sorted(rows)[::-1],
        np.random.default_rng(0).permutation,
        lambda rows: np.r_[rows[300:], rows[:300]],
        lambda rows: np.r_[rows[:100], rows[150:400], rows[100:150], rows[400:]],
        lambda rows: np.r_[rows[:400], rows[300:]],
        lambda rows: np.r_[rows[:400], rows[399:]],
    ],
)
def test_any_order_gives_the_sorted_table(read, monkeypatch, arrange, spills):
    if spills:
        monkeypatch.setattr(_file, "SMALL_FILE_BYTES", 0)
        monkeypatch.setattr(_text, "CHUNK_BYTES", 3000)
        monkeypatch.setattr(_sort, "BATCH_CELLS", 1000)
        monkeypatch.setattr(_sort, "block_rows", lambda width: 30)
    block = read(FRAME[arrange(np.arange(600))].write_csv()).block
    np.testing.assert_array_equal(block.values, VALUES)
    assert block.labels["time"].to_list() == FRAME["time"].to_list()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("minutes", [60, 30 * 365 * 1440])
def test_rows_stay_in_order_when_the_clock_is_set_back(read, direction, minutes):
    times = np.datetime64("2024-10-27T00:00") + np.arange(600) - minutes * (np.arange(600) >= 180)
    block = read(FRAME.with_columns(time=times.astype(str))[::direction].write_csv()).block
    np.testing.assert_array_equal(block.values, VALUES)
    assert read.account.counts["clock_changes"] == 1


def test_repeated_times_and_pauses_are_kept_and_counted(read):
    text, times = table(datetime.datetime.isoformat, [*range(50), 49, *range(500, 550)])
    np.testing.assert_array_equal(read(text).block.times, times)
    assert (read.account.counts["repeated_times"], read.account.counts["pauses"]) == (1, 1)


def test_equal_rows_under_a_coarse_clock_are_kept(read):
    assert (
        len(read("time,a\n" + "".join(f"2024-03-01 10:{k // 6:02},1.5\n" for k in range(60))).block)
        == 60
    )


def test_newest_first_gives_the_results_of_the_sorted_file_as_it_grows(cli, tmp_path):
    FRAME.write_csv("sorted.csv")
    cli("monitor", "sorted.csv", "-o", "sorted", "--no-report")
    for rows in 400, 600:
        FRAME[:rows].reverse().write_csv("in.csv")
        cli("monitor", "in.csv", "-o", "out", "--state", "state", "--no-report")
    assert results(tmp_path / "out") == results(tmp_path / "sorted")


def test_a_row_that_comes_late_to_a_grown_file_is_learnt_once(cli):
    order = np.r_[0:200, 201:400, 200, 400:600]
    for rows in 399, 500, 600:
        FRAME[order[:rows]].write_csv("in.csv")
        cli("track", "in.csv", "-o", "out", "--state", "state", "--no-report")
    assert pl.read_csv("out/scores.csv")["time"].equals(FRAME["time"][order])


def test_models_get_the_times(cli, monkeypatch):
    seen, learn = [], TrackJob.learn
    monkeypatch.setattr(
        TrackJob, "learn", lambda job, rows: seen.append(rows.times) or learn(job, rows)
    )
    cli("track", "-", stdin=FRAME.write_csv())
    np.testing.assert_array_equal(
        np.concatenate(seen), FRAME["time"].to_numpy().astype("datetime64[ns]")
    )
