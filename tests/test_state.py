import json
import os
import pickle
import zipfile

import numpy as np
import pytest

import driftspan as ds
from driftspan import state


@pytest.fixture
def path(tmp_path):
    ds.save(ds.RobustTracker().fit(ds.datasets.make_stream(100, 8, 2).X), tmp_path / "model")
    return tmp_path / "model"


def rewrite_header(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["header.json"])
    change(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, content)


def test_notes_keep_their_types(path):
    rng = np.random.default_rng(3)
    notes = {"text": "é", 2: (1.5, None, [np.inf, True]), "rng": rng, "small": np.float32(2)}
    ds.save(ds.load(path), path, notes=notes)
    loaded = state.load_with_notes(path)[1]
    assert loaded.pop("rng").random() == notes.pop("rng").random()
    assert loaded == notes
    assert loaded["small"].dtype == np.float32


def test_size_does_not_grow_with_the_stream(path):
    size = path.stat().st_size
    ds.save(ds.RobustTracker().fit(ds.datasets.make_stream(20000, 8, 2).X), path)
    assert path.stat().st_size == size


def test_no_stray_memory_is_saved(path):
    record = np.frombuffer(b"\1secret!" + bytes(8), np.dtype("?, f8", align=True))
    ds.save(ds.load(path), path, notes=record)
    assert b"secret" not in path.read_bytes()
    assert state.load_with_notes(path)[1].tolist() == [(True, 0.0)]


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in np.linspace(0, len(whole) - 1, 25, dtype=int):
        path.write_bytes(whole[:length])
        with pytest.raises(ds.StateError, match="damaged"):
            ds.load(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    whole, refused = path.read_bytes(), 0
    for position in np.random.default_rng(0).integers(len(whole), size=300):
        spoilt = bytearray(whole)
        spoilt[position] ^= 0x04
        path.write_bytes(spoilt)
        try:
            ds.save(ds.load(path), path)
        except ds.StateError:
            refused += 1
        else:
            assert path.read_bytes() == whole
    assert refused > 200


def test_a_newer_format_is_named(path):
    rewrite_header(path, lambda header: header.update(version=3))
    with pytest.raises(ds.StateError, match=r"format 3.*newer"):
        ds.load(path)


@pytest.mark.parametrize("kind", ["os.system", "trackers.Tracker", "cli.main"])
def test_only_listed_kinds_are_loaded(path, kind):
    rewrite_header(path, lambda header: header["model"].update(kind=kind))
    with pytest.raises(ds.StateError, match="unknown kind"):
        ds.load(path)


def test_foreign_files_are_refused_and_never_run(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with zipfile.ZipFile(path) as archive:
        header = archive.read("header.json")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", header)
        with archive.open("summary/mean.npy", "w") as member:
            np.save(member, np.array([Payload()]), allow_pickle=True)
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    (tmp_path / "pickle").write_bytes(pickle.dumps(Payload()))
    for name in "model", "arrays.npz", "pickle":
        with pytest.raises(ds.StateError, match="not a driftspan state file"):
            ds.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    before, model = path.read_bytes(), ds.load(path)

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        ds.save(model, path)
    with pytest.raises(ds.StateError, match="Expected a driftspan model"):
        ds.save("text", path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_summary_of_the_wrong_shape_is_refused(path):
    def swap(header):
        summary = header["model"]["summary"]
        summary["mean"] = summary["covariance"]

    rewrite_header(path, swap)
    with pytest.raises(ds.StateError, match=r"mean has the shape \(2, 2\); expected \(8,\)"):
        ds.load(path)


@pytest.mark.parametrize("change", ["attribute", "class", "field", "shape"])
def test_a_snapshot_that_no_longer_fits_is_set_aside(path, change, caplog):
    def alter(header):
        snapshot = header["model"]["snapshot"]
        fields = snapshot["_state"]["fields"]
        if change == "attribute":
            del snapshot["center"]
        elif change == "class":
            snapshot["_state"]["part"] += "Gone"
        elif change == "field":
            fields.popitem()
        else:
            fields["mean"] = header["model"]["summary"]["covariance"]

    caplog.set_level("INFO", "driftspan")
    before = ds.load(path).components_
    rewrite_header(path, alter)
    np.testing.assert_allclose(ds.load(path).components_, before, atol=1e-6)
    assert "Rebuilt a RobustTracker" in caplog.text


def test_the_folder_is_synced_after_the_rename(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    ds.save(ds.load(path), path)
    assert synced == [path.stat().st_ino, path.parent.stat().st_ino]


def test_a_tracker_whose_rank_was_changed_after_fitting_still_loads(tmp_path):
    tracker = ds.GROUSE(3).fit(ds.datasets.make_stream(50).X).set_params(n_components=2)
    ds.save(tracker, tmp_path / "state")
    assert np.array_equal(ds.load(tmp_path / "state").components_, tracker.components_)
