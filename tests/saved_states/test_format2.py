"""What 0.2.0 saved carries on, from its snapshots or else from its summaries."""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from driftspan import state
from tests.contract.subjects import SUBJECTS
from tests.saved_states.released import FORMAT2


@pytest.fixture(autouse=True, params=["as it is", "with other layouts"])
def layouts(request, monkeypatch):
    if request.param == "with other layouts":
        monkeypatch.setattr("driftspan.state._snapshot.layout_id", lambda _: "a later one")


def names(pattern):
    return sorted(path.stem for path in FORMAT2.glob(pattern))


@pytest.mark.parametrize("name", names("*.state"))
def test_a_model_gives_the_answers_that_it_gave_then(name):
    model, notes = state.load_with_notes(FORMAT2 / f"{name}.state")
    if subject := SUBJECTS.get(name):
        assert repr(model) == repr(subject.make())
        results, tolerance = subject.step(model, notes["next"]), subject.tolerance
    else:
        results, tolerance = model.transform(notes["next"]), 0
    np.testing.assert_array_equal(np.isfinite(results), np.isfinite(notes["expected"]))
    assert np.nanmean(np.abs(results - notes["expected"])) <= tolerance + 1e-3


@pytest.mark.parametrize("name", names("commands/*.zip"))
def test_a_command_carries_on_with_an_input_that_has_grown(cli, name):
    with zipfile.ZipFile(FORMAT2 / "commands" / f"{name}.zip") as archive:
        archive.extractall()
    arguments = json.loads(Path("arguments.json").read_text())
    if "--by" in arguments:  # The results name their states' folder in full, and it has moved.
        summary = json.loads(Path("out/summary.json").read_text())
        Path("out/summary.json").write_text(
            json.dumps(summary | {"state": str(Path.cwd() / "state")})
        )
    before = {path: pl.read_csv(path, infer_schema=False) for path in _rows_of("out")}
    cli(*arguments, "--no-report")
    cli(*arguments[: arguments.index("-o")], "-o", "anew", "--no-report")
    assert before
    for path, earlier in before.items():
        whole = pl.read_csv(path, infer_schema=False)
        anew = pl.read_csv("anew" / path.relative_to("out"), infer_schema=False)
        assert len(whole) > len(earlier)
        assert whole.head(len(earlier)).equals(earlier)
        assert whole.columns == anew.columns
        assert whole[:, 0].equals(anew[:, 0])


def _rows_of(folder):
    """The results that have a line for each sample."""
    tables = "scores.csv", "decisions.csv", "directions.csv", "boxes.csv"
    return [path for path in Path(folder).rglob("*.csv") if path.name in tables]
