import json

import numpy as np
import pandas as pd
import pytest

from driftspan.spectrum import FusionCenter, make_deployment
from tests.reports import Report

NAMES = ["=rx<b>", *(f"rx{index}" for index in range(1, 40))]
COMMAND = ("spectrum", "reports.csv", "--distances", "distances.csv", "-o", "out")


@pytest.fixture
def truth(tmp_path):
    truth = make_deployment(300, shadowing_db=4, noise_db=0.5, duty_cycle=0.5, snr_db=10)
    truth.reports_db[100:, 0] += 20
    pd.DataFrame(truth.reports_db, columns=NAMES).to_csv(tmp_path / "reports.csv", index=False)
    shuffled = pd.DataFrame({"receiver": NAMES, "distance_m": truth.distances_m})[::-1]
    shuffled.to_csv(tmp_path / "distances.csv", index=False)
    return truth


def test_decisions_equal_the_librarys(cli, truth, tmp_path):
    cli(*COMMAND, "--path-loss-exponent", 4, "--noise-floor-db", truth.noise_floor_db)
    center = FusionCenter(truth.distances_m, 20, 4, noise_floor_db=truth.noise_floor_db)
    expected, table = center.track(truth.reports_db), pd.read_csv(tmp_path / "out/decisions.csv")
    np.testing.assert_allclose(table["power_db"], expected.power_db, rtol=1e-6)
    np.testing.assert_array_equal(table["busy"], expected.busy)
    assert table["forged"].iloc[-1].startswith("'=rx<b>")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["distrusted_receivers"] == ["=rx<b>"]
    assert "=rx&lt;b&gt;" in Report("out").markup


def test_asks_for_the_exponent_and_takes_a_calibration(cli, truth, tmp_path):
    floor = "--noise-floor-db", truth.noise_floor_db, "--no-report"
    assert "--path-loss-exponent" in cli(*COMMAND, *floor).stdout
    assert pd.read_csv(tmp_path / "out/decisions.csv")["power_db"].isna().all()
    cli(*COMMAND, *floor, "--force", "--known-rows", "0:60", "--known-power-db", 30.2)
    power = pd.read_csv(tmp_path / "out/decisions.csv")["power_db"]
    assert np.nanmedian(np.abs(power - truth.power_db)) < 0.15


def test_without_distances_there_are_spells_and_a_reason(cli, truth, tmp_path):
    run = cli(*COMMAND[:2], "-o", "out", "--noise-floor-db", truth.noise_floor_db)
    assert "no power: give --distances" in run.stdout
    decisions, spells = (
        pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("decisions", "spells")
    )
    assert decisions["reason"][~np.isnan(truth.power_db)].eq("no distances").all()
    covered = np.concatenate([np.arange(s.start, s.end + 1) for s in spells.itertuples()])
    np.testing.assert_array_equal(covered, np.flatnonzero(decisions["busy"]))
    assert spells["ongoing"].sum() == decisions["busy"].iloc[-1]
    assert spells["id"].tolist() == list(range(1, len(spells) + 1))


def test_a_lone_receiver_is_named(cli, tmp_path):
    reports = np.random.default_rng(0).normal(-95, 0.5, (200, 5))
    reports[50:, 2] += 20
    pd.DataFrame(reports, columns=list("abcde")).to_csv(tmp_path / "reports.csv", index=False)
    said = " ".join(
        cli(*COMMAND[:2], "-o", "out", "--idle-rows", "0:50", "--no-report").stdout.split()
    )
    assert "on the word of one receiver: c" in said
    assert "--lone-slots" in said


def test_a_pipe_learns_the_floor_from_idle_rows(cli, truth):
    on = ~np.isnan(truth.power_db[:100])
    reports = np.vstack([truth.reports_db[:100][~on], truth.reports_db[:100][on]])
    text = pd.DataFrame(reports, columns=NAMES).to_csv(index=False)
    answer = cli("spectrum", "-", "--distances", "distances.csv", "--idle-rows", "0:30", stdin=text)
    busy = [json.loads(line)["busy"] for line in answer.stdout.splitlines()]
    assert all(busy[-on.sum() :])
    assert sum(busy[30 : -on.sum()]) <= 1


@pytest.mark.parametrize(
    "text",
    ["distance_m\n100\n200\n300\n", "100\n200\n300\n", "c;a;b\n300,0;100;200\n", "100,200,300\n"],
)
def test_forms_of_the_distance_table(cli, tmp_path, text):
    (tmp_path / "reports.csv").write_text("a,b,c\n-41.5,-50,-55.5\n-42,-51,-54\n")
    (tmp_path / "distances.csv").write_text(text)
    cli(*COMMAND, "--no-report")
    assert pd.read_csv(tmp_path / "out/receivers.csv")["distance_m"].tolist() == [100, 200, 300]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("distance_m\n5\n7\n", "2 distances, and the table has 40"),
        ("receiver,distance_m\nx,5\ny,7\n", "0 times"),
        ("x,y\n5,1\n7,9\n", "distance_m"),
    ],
)
def test_a_bad_distance_table_is_refused(cli, truth, tmp_path, text, message):
    (tmp_path / "distances.csv").write_text(text)
    assert message in cli(*COMMAND, status=2).stderr


def test_a_grown_file_resumes_to_the_unbroken_results(cli, truth, tmp_path):
    options = "--path-loss-exponent", 4, "--noise-floor-db", truth.noise_floor_db, "--no-report"
    cli(*COMMAND[:-1], "whole", *options)
    lines = (tmp_path / "reports.csv").read_text().splitlines(keepends=True)
    for stop in 120, len(lines):
        (tmp_path / "reports.csv").write_text("".join(lines[:stop]))
        cli(*COMMAND, *options, "--state", "state")
    for name in "decisions.csv", "receivers.csv", "spells.csv":
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
