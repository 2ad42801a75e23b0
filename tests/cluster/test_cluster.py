"""These tests share one real cluster of two worker processes."""

import os
import signal
import subprocess
import sys
from functools import partial

import dask.array as da
import numpy as np
import polars as pl
import psutil
import pytest

import driftspan as ds
from driftspan.io.tables import TableFile, TableOptions
from driftspan.jobs import Settings
from driftspan.jobs.streams import run_streams
from driftspan.jobs.track import TrackerChoice, TrackJob
from tests.tables import results, sample


@pytest.fixture(scope="module")
def client():
    with ds.cluster.connect(2) as client:
        yield client


def test_a_local_cluster_listens_on_loopback_with_single_threads(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    connections = [c for process in processes for c in process.net_connections("inet")]
    assert {c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert list(client.nthreads().values()) == [1, 1]
    assert set(client.run(pl.thread_pool_size).values()) == {1}


def test_a_thousand_streams_survive_a_killed_worker(client, tmp_path):
    X = ds.datasets.make_stream(80_000, 6, 2).X
    devices = pl.Series("device", np.arange(len(X)) % 1000)
    pl.from_numpy(X).with_columns(devices).write_parquet(tmp_path / "in.parquet")
    victims = list(client.run(os.getpid).values())[:1]

    def kill_midway(done, share):
        if done > 300 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    summary = run_streams(
        partial(TrackJob, choice=TrackerChoice("grouse", {"n_components": 2})),
        [TableFile(tmp_path / "in.parquet", TableOptions(by="device"))],
        Settings(tmp_path / "out", tmp_path / "states", report=False),
        ds.cluster.spread_over(client),
        kill_midway,
    )
    assert not victims
    assert (summary["streams"], summary["rows"], summary["failed"]) == (1000, len(X), {})
    for device in range(1000):
        alone, folder = ds.GROUSE(2), tmp_path / "out" / str(device)
        expected = alone.track(X[device::1000])
        scores = np.loadtxt(folder / "scores.csv", delimiter=",", skiprows=1, usecols=2)
        np.testing.assert_array_equal(scores[expected.ready], expected.score[expected.ready])
        np.testing.assert_array_equal(np.load(folder / "components.npy"), alone.components_)


def test_the_command_joins_a_scheduler(client, cli, tmp_path):
    for seed in range(3):
        sample(100, seed).write_csv(f"{seed}.csv")
    cli("track", "*.csv", "-o", "alone", "--no-report")
    cli("track", "*.csv", "-o", "spread", "--no-report", "--scheduler", client.scheduler.address)
    assert results(tmp_path / "spread") == results(tmp_path / "alone")


def test_a_worker_that_cannot_see_the_folder_stops_the_command(client, cli, tmp_path):
    def blind_to(folder):
        stat = os.stat

        def stat_elsewhere(path, **options):
            return stat(str(path).replace(folder, f"{folder}-of-the-worker"), **options)

        os.stat, os.real_stat = stat_elsewhere, stat

    for seed in range(2):
        sample(100, seed).write_csv(f"{seed}.csv")
    one = list(client.nthreads())[:1]
    client.run(blind_to, str(tmp_path / "out"), workers=one)
    try:
        joined = "--scheduler", client.scheduler.address
        assert "cannot see" in cli("track", "*.csv", "-o", "out", *joined, status=2).stderr
    finally:
        client.run(lambda: setattr(os, "stat", os.real_stat), workers=one)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def archive():
    stream = ds.datasets.make_stream(8000, 40, 4, outlier_rows=0.1, outlier_cells=0.05, offset=3)

    def error(model):
        return ds.metrics.subspace_error(model.components_, stream.basis_at(-1))

    one_pass = error(ds.RobustTracker(4, half_life=np.inf).fit(stream.X))
    return stream.X, lambda model: error(model) / one_pass


@pytest.mark.parametrize(("garbage", "bound"), [(None, 1.5), (0, 2), (7, 2)])
def test_eight_shards_are_nearly_as_good_as_one_pass(client, archive, garbage, bound):
    X, relative_error = archive[0].copy(), archive[1]
    if garbage is not None:
        X[1000 * garbage :][:1000] = np.random.default_rng(0).normal(5, 10, (1000, 40))
    blank = ds.RobustTracker(4)
    model = ds.cluster.fit(blank, da.from_array(X, (1000, 20)))
    assert relative_error(model) < bound
    assert blank.n_samples_seen_ == 0


def test_a_parquet_data_set_with_a_damaged_file(client, archive, tmp_path):
    X, relative_error = archive
    for index, shard in enumerate(np.split(X, 8)):
        frame = pl.from_numpy(shard).with_row_index().with_columns(site=pl.lit("north"))
        frame.write_parquet(tmp_path / f"{index}.parquet")
    os.truncate(tmp_path / "0.parquet", 5000)
    with pytest.warns(UserWarning, match="0.parquet is damaged"):
        model = ds.cluster.fit(ds.RobustTracker(4), tmp_path)
    assert model.n_samples_seen_ == 7000
    assert list(model.feature_names_in_) == [f"column_{j}" for j in range(40)]
    assert relative_error(model) < 1.5


def test_a_data_set_of_spark_is_a_folder(archive, tmp_path):
    (folder := tmp_path / "x.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    pl.from_numpy(archive[0]).write_parquet(folder / "part-0.snappy.parquet")
    for data in tmp_path, folder, tmp_path / "*.parquet":
        assert ds.cluster.fit(ds.RobustTracker(4), data, n_shards=1).n_samples_seen_ == 8000


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(ds.InputError, match="Expected a Dask array or Parquet"):
        ds.cluster.fit(ds.RobustTracker(), np.zeros((9, 3)))
    with pytest.raises(ds.InputError, match="cannot be merged"):
        ds.cluster.fit(ds.L1Tracker(), da.zeros((9, 3)))


def test_the_library_imports_without_dask():
    script = (
        "import sys; sys.modules.update(dask=None, distributed=None);"
        "import driftspan as ds; ds.cluster.fit(ds.RobustTracker(), [])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[cluster]"' in done.stderr.splitlines()[-1]
