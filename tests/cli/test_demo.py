import json

from tests.reports import Report


def test_the_demo_beats_pca_and_can_be_repeated(cli, tmp_path):
    cli("demo", "--no-report")
    assert "ordinary PCA" in cli("demo").stdout
    summary = json.loads((tmp_path / "demo-output/summary.json").read_text())
    assert summary["rank"] == summary["true_rank"]
    assert summary["median_subspace_error"]["driftspan"] < 0.1
    assert summary["median_subspace_error"]["pca"] > 0.5
    assert len(Report("demo-output").charts) == 3
    assert "--force" in cli("demo", "--seed", 1, status=2).stderr
