import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_eval as pe
from polars_eval.analyses.drift import BinnedColumns, DriftComparison
from polars_eval.core.bins import edges_of
from polars_eval.core.design_spec import DesignSpec

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "tied": lambda rng, n: rng.integers(-3, 25, n),
    "mostly the top": lambda rng, n: np.minimum(rng.normal(12, 1.5, n), 10),
    "extreme": lambda rng, n: rng.choice([-np.inf, -1e308, -0.0, 0.0, 1e-310, 1e308, np.inf], n),
    "float32": lambda rng, n: rng.random(n).astype("f4"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sizes", [(1, 3), (40, 25), (30_000, 9_000)])
def test_bins_and_distance_are_exact(shape, sizes):
    rng = np.random.default_rng(0)
    old, new = (pl.DataFrame({"x": SHAPES[shape](rng, n)}) for n in sizes)
    job = DriftComparison.of(new, old, None, None, 10, DesignSpec())
    (found,) = BinnedColumns.of(job, job.periods.source.rows().collect()).binned.values()
    before, after = (each["x"].to_numpy().astype(float) for each in (old, new))
    edges = edges_of(*np.unique(before, return_counts=True))
    assert np.unique(found.bins[0]).tolist() == edges.tolist()
    for counts, values in [(found.reference, before), (found.counts, after)]:
        places = np.searchsorted(found.bins[0], values)
        assert counts[0].tolist() == np.bincount(places, minlength=counts.shape[1]).tolist()
    points = np.r_[before, after]
    gaps = np.subtract(
        *(np.searchsorted(np.sort(v), points, "right") / len(v) for v in (before, after))
    )
    assert found.ks[0] == pytest.approx(np.abs(gaps).max(), abs=1e-12)


def test_psi_and_p_values_agree_with_their_formulas():
    rng = np.random.default_rng(1)
    old, new = (
        pl.DataFrame(
            {"x": rng.normal(shift, size=n), "c": rng.choice(["a", "b", None], n).tolist()}
        )
        for shift, n in [(0, 4000), (0.15, 3000)]
    )
    found = new.lazy().eval.drift(reference=old.lazy()).collect()
    edges = np.quantile(old["x"], np.arange(1, 10) / 10, method="inverted_cdf")
    tables = (
        [np.bincount(np.searchsorted(edges, f["x"].to_numpy())) for f in (old, new)],
        [f["c"].value_counts().sort("c")["count"].to_numpy() for f in (old, new)],
    )
    for row, table in zip(found.iter_rows(named=True), tables, strict=True):
        a, b = (counts / counts.sum() for counts in table)
        assert row["psi"] == pytest.approx(((a - b) * np.log(a / b)).sum())
        test = stats.chi2_contingency(table, lambda_="log-likelihood")
        assert row["p_value"] == pytest.approx(test.pvalue, rel=0.05)
    assert found["ks"].to_list() == [
        pytest.approx(stats.ks_2samp(old["x"], new["x"]).statistic),
        None,
    ]
    assert found["drifted"].to_list() == [True, False]
    assert found["p_adjusted"][0] == 2 * found["p_value"][0]


def test_groups_nulls_dates_and_types():
    day = pl.lit(dt.date(2024, 1, 1)) + pl.duration(days=pl.row_index() % 7)
    old = pl.DataFrame({"g": ["a", "b", "gone"] * 200, "x": [1, 2, 3, 4, 5] * 120}).with_columns(
        d=day, flag=pl.col("x") > 2
    )
    new = old.filter(pl.col("g") != "gone").with_columns(
        pl.when((pl.col("g") == "a") | (pl.col("x") < 4))
        .then(pl.col("x").cast(pl.Float32))
        .otherwise(np.nan)
        .alias("x"),
        pl.col("g").cast(pl.Categorical),
    )
    with pytest.warns(pe.GuardWarning, match='g="gone"'):
        found = new.eval.drift(reference=old, by="g")
    assert found.filter("drifted").select("g", "column").rows() == [("b", "x")]
    assert found.filter(g="a")["psi"].to_list() == [0, 0, 0]
    assert found.filter(g="gone").select("psi", "flags").rows() == [(None, ["no_rows"])] * 3
    assert new.clear().eval.drift(reference=old, guard="quiet")["psi"].null_count() == 4
    with pytest.raises(pe.InputError, match="Cast both to one type"):
        old.cast({"x": pl.String}).eval.drift(reference=old)
    with pytest.raises(pe.InputError, match='In reference: There is no column "x"'):
        old.eval.drift(reference=old.drop("x"), columns="x")
    drawn = new.eval.plot.drift(reference=old, columns=["x", "g", "d"], guard="quiet").to_json()
    assert '"bin": "null"' in drawn and "2024-01-07" in drawn


def test_a_narrower_float_is_no_drift():
    old = pl.DataFrame({"x": [0.1, 0.2, 0.7] * 100})
    assert old.cast(pl.Float32).eval.drift(reference=old).select("psi", "ks").row(0) == (0, 0)


def test_the_command_takes_bins_and_draws(run, tmp_path):
    old, new = (pl.DataFrame({"x": np.arange(200) + shift}) for shift in (0, 40))
    old.write_csv("old.csv")
    new.write_csv("new.csv")
    given = ["--column", "x", "--bins", 4, "--level", 0.99, "--plot", "d.svg", "--format", "json"]
    done = run("drift", "new.csv", "--reference", "old.csv", *given)
    expected = new.eval.drift(reference=old, bins=4)["psi"].item()
    assert json.loads(done.stdout)[0]["psi"] == pytest.approx(expected)
    assert (tmp_path / "d.svg").read_text().startswith("<svg")


def products(names, count, seed=0):
    return np.random.default_rng(seed).choice(names, count).tolist()


SKUS = [f"sku{i}" for i in range(20_000)]
REFUNDS = np.r_[np.zeros(9300), np.linspace(5, 60, 700)]
CHANGES = {
    "beside a common value": (REFUNDS, REFUNDS * 100),
    "a small batch far away": (np.linspace(0, 1, 5000), np.linspace(9, 10, 25)),
    "half of many categories vanish": (products(SKUS[:150], 30_000), products(SKUS[:75], 3000)),
    "rare categories are all new": (products(SKUS, 40_000), [f"new {k}" for k in SKUS[:2000]]),
    "a large offset": (1e6 + np.linspace(10, 12, 500), 1e6 + np.linspace(20, 22, 500)),
    "emptied text": (["web", "shop"] * 100, [None] * 200),
    "emptied numbers": (np.arange(200), [None] * 200),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_method_and_the_gate_see_a_change_alike(name):
    old, new = (pl.DataFrame({"x": values}) for values in CHANGES[name])
    found, rules = new.eval.drift(reference=old), {"gate": [{"drift": "x"}]}
    table = new.eval.gate(rules, baseline=old.eval.baseline(rules)).table
    assert found["drifted"].item() and table["reason"].to_list() == ["drifted"]
    assert table["estimate"].item() == pytest.approx(found["psi"].item())


@pytest.mark.parametrize(
    ("kinds", "sizes"), [(20_000, (9000, 900)), (150, (3000, 3000)), (60, (80, 80))]
)
def test_unchanged_categories_do_not_drift(kinds, sizes):
    old, new = (
        pl.DataFrame({"x": products(SKUS[:kinds], 100 * n, seed)}).with_columns(
            run=pl.row_index() % 100
        )
        for seed, n in enumerate(sizes)
    )
    found = new.eval.drift(reference=old, by="run")
    assert (found["p_value"] < 0.05).sum() <= stats.binom.ppf(0.995, 100, 0.05)


def test_the_correction_is_that_of_williams():
    table = np.array([[9, 3, 8, 4, 6], [3, 9, 4, 9, 5]])
    old, new = (pl.DataFrame({"x": np.repeat([*"abcde"], counts)}) for counts in table)
    g, n = stats.chi2_contingency(table, lambda_="log-likelihood").statistic, table.sum()
    margins = [(n / table.sum(axis)).sum() - 1 for axis in (0, 1)]
    expected = stats.chi2.sf(g / (1 + np.prod(margins) / (6 * n * 4)), 4)
    assert new.eval.drift(reference=old)["p_value"].item() == pytest.approx(expected)


def test_a_gate_takes_a_narrower_float_or_a_summary_for_no_drift():
    old, rules = pl.DataFrame({"x": [0.1, 1 / 3, 0.7] * 100}), {"gate": [{"drift": "x"}]}
    forms = [old.eval, old.cast(pl.Float32).eval, old.eval.summarize(spec=rules)]
    for before in forms:
        found = [now.gate(rules, baseline=before.baseline(rules)) for now in forms]
        assert [each.table["estimate"].item() for each in found] == [0, 0, 0]


def test_a_stray_word_among_numbers_is_named(run, tmp_path):
    (tmp_path / "a.csv").write_text("x\n0.5\nlow\n0.25\n1.5\n")
    done = run("drift", "a.csv", "--reference", "a.csv", "--column", "x")
    assert done.exit_code == 2 and 'row 3: column "x" has "low"' in done.stderr
