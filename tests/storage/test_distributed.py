import json
import os
import signal

import polars as pl
import pytest
from conftest import binary
from polars.testing import assert_frame_equal

import polars_eval as pe

distributed = pytest.importorskip("distributed")
OPTIONS = {"metrics": ["roc_auc", "average_precision", "log_loss", "r2"], "by": ["g", "day"]}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


@pytest.fixture
def folder(tmp_path):
    for day in range(9):
        (tmp_path / f"logs/day={day}").mkdir(parents=True)
        binary(3000, seed=day).write_parquet(tmp_path / f"logs/day={day}/0.parquet")
    return tmp_path / "logs"


def alone(folder):
    return pl.scan_parquet(folder).eval.summarize("actual", "score", **OPTIONS)


@pytest.mark.slow
def test_the_cluster_agrees_with_one_process(client, folder):
    found = pe.distributed.summarize(client, folder, "actual", "score", **OPTIONS)
    for by in (None, "g"):
        assert_frame_equal(found.score(by=by), alone(folder).score(by=by), rel_tol=1e-12, abs_tol=0)


def test_a_killed_worker_changes_nothing(client, folder, tmp_path):
    marker = tmp_path / "killed"

    def scan(name):
        if "day=5" in name and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pl.scan_parquet(name, hive_partitioning=True)

    files = sorted(folder.glob("*/*.parquet"))
    found = pe.distributed.summarize(client, files, "actual", "score", scan=scan, **OPTIONS)
    assert marker.exists()
    assert_frame_equal(found.score(), alone(folder).score(), rel_tol=1e-12, abs_tol=0)


def test_an_unreadable_file_fails_the_job_by_name(client, folder):
    broken = folder / "day=3/0.parquet"
    broken.write_bytes(broken.read_bytes()[:500])
    with pytest.raises(pe.InputError, match="day=3"):
        pe.distributed.summarize(client, folder, "actual", "score", **OPTIONS)


def test_the_command_line_reaches_a_scheduler(client, folder, run):
    words = ["score", folder, "--actual", "actual", "--predicted", "score", "--format", "json"]
    local, remote = run(*words, "--streaming"), run(*words, "--scheduler", client.scheduler.address)
    assert json.loads(remote.stdout)[0]["roc_auc"] == json.loads(local.stdout)[0]["roc_auc"]
    assert json.loads(remote.stdout)[0]["n"] == 27_000


def test_your_own_metric_travels_and_does_not_stay(client, folder):
    from polars_eval.metrics.catalog import USERS

    @pe.define_metric("numbers", direction="lower")
    def lorenz_gini(x):
        return x.mean(x.error**4)

    rows = pl.read_parquet(folder)
    found = pe.distributed.summarize(client, folder, "actual", "score", metrics=[lorenz_gini])
    expected = ((rows["actual"] - rows["score"]) ** 4).mean()
    assert found.score()["lorenz_gini"][0] == pytest.approx(expected)
    own = USERS.pop("lorenz_gini")
    with pytest.raises(pe.InputError, match="it ranks every row"):
        pe.distributed.summarize(client, folder, "actual", "score", metrics="lorenz_gini")
    USERS["lorenz_gini"] = own
