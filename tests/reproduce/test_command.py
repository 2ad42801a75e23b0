import csv
import json

import cv2
import numpy as np
import pytest

from tests.reports import Report

PICTURES = {
    "lobby": ["figure_2b", "figure_2c", "figure_2d", "figure_3"],
    "synthetic": ["figure_1a", "figure_1b"],
    "spectrum": ["table_1"],
    "doa": ["figure_5", "peaks"],
    "grouse": ["figure_1", "figure_2", "figure_3"],
    "complexity": ["slopes"],
}
LOBBY = ("--video", "clip", "--masks", "masks.npz")


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def clip(tmp_path):
    """A bright square crosses a textured room, whose left half goes dark at frame 70."""
    rng = np.random.default_rng(0)
    frames = rng.uniform(60, 140, (24, 32)) + rng.normal(0, 1, (110, 24, 32))
    frames[70:, :, :16] *= 0.2
    truth = np.zeros(frames.shape, np.int8)
    for step in range(12):
        truth[40 + step, 8:16, 2 * step : 2 * step + 8] = 1
    frames[truth == 1] = 250
    (tmp_path / "clip").mkdir()
    for number, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"clip/{number:03d}.png"), frame.astype(np.uint8))
    masks = {"frame": np.array([48, 42, 45]), "label": truth[[48, 42, 45]]}
    np.savez(tmp_path / "masks.npz", **masks)
    return masks


def test_all_runs_to_its_figures_and_skips_the_lobby(cli, tmp_path):
    assert "lobby was skipped" in cli("reproduce", "all", "--quick", "--runs", 1).stdout
    folder = tmp_path / "reproduce-all"
    summary = json.loads((folder / "summary.json").read_text())
    ran = [name for name in PICTURES if name != "lobby"]
    assert (summary["skipped"], list(summary["claims"])) == (["lobby"], ran)
    pictures = {f"{name}_{key}.png" for name in ran for key in PICTURES[name]}
    assert {path.name for path in folder.glob("*.png")} == pictures
    assert all(cv2.imread(str(folder / name)).std() > 5 for name in pictures)
    assert Report(folder).markup.count("<img") == len(pictures)
    for name in ran:
        rows = read_rows(folder / f"{name}.csv")
        assert [row["measured"] for row in rows] == [c["measured"] for c in summary["claims"][name]]
        assert not [row for row in rows if "nan" in row["measured"].split()]
        assert {row["reproduced"] for row in rows if row["source"] == "Ours"} == {""}


def test_results_repeat_and_only_force_replaces_them(cli, tmp_path):
    def first_error(*more):
        cli("reproduce", "spectrum", "--runs", 1, "--no-report", "-o", "out", *more)
        return read_rows(tmp_path / "out/spectrum.csv")[0]["measured"]

    error = first_error()
    assert not (tmp_path / "out/report.html").exists()
    assert "--force" in cli("reproduce", "doa", "-o", "out", status=2).stderr
    assert first_error("--force") == error
    assert first_error("--force", "--seed", 1) != error


@pytest.mark.usefixtures("clip")
def test_the_lobby_finds_the_square_and_the_dusk(cli, tmp_path):
    cli("reproduce", "lobby", *LOBBY, "--quick", "-o", "out")
    assert all((tmp_path / f"out/lobby_{key}.png").exists() for key in PICTURES["lobby"])
    methods = {row["method"]: row for row in read_rows(tmp_path / "out/lobby_methods.csv")}
    assert len(methods) == 8
    for name in "L1-Tracking", "BackgroundSubtractor":
        assert float(methods[name]["area under curve"]) > 0.99
    assert float(methods["BackgroundSubtractor"]["F-measure"]) > 0.8
    adapts = read_rows(tmp_path / "out/lobby.csv")[0]
    assert adapts["reproduced"] == "no"
    assert "with ageing: 0;" in adapts["measured"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: {"masks": m["label"]}, "holds no masks"),
        (lambda m: m | {"label": 255 * m["label"].astype(int)}, "the label 255"),
        (lambda m: m | {"label": m["label"][:2]}, "shape (2, 24, 32)"),
        (lambda m: m | {"label": m["label"][:, :20]}, "32x24, and masks.npz has masks of 32x20"),
        (lambda m: m | {"label": 0 * m["label"]}, "both foreground and background"),
        (lambda m: m | {"frame": np.array([42, 42, 45])}, "repeated"),
        (lambda m: m | {"frame": np.array([42, 45, 110])}, "labels frame 110"),
    ],
)
def test_masks_that_do_not_suit_are_refused(cli, clip, tmp_path, change, message):
    np.savez(tmp_path / "masks.npz", **change(clip))
    assert message in cli("reproduce", "all", *LOBBY, "-o", "out", status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["figure9"], "must be one of"),
        (["lobby"], "needs both --video"),
        (["all", "--video", "clip"], "needs both --video"),
        (["doa", *LOBBY], "are for lobby and all"),
        (["lobby", "--video", "clip", "--masks", "nowhere.npz"], "No such file"),
        (["lobby", "--video", "clip", "--masks", "clip/000.png"], "holds no masks"),
        (["lobby", "--video", "masks.npz", "--masks", "masks.npz"], "not a video"),
    ],
)
@pytest.mark.usefixtures("clip")
def test_bad_arguments_get_one_message(cli, arguments, message):
    assert message in cli("reproduce", *arguments, status=2).stderr
