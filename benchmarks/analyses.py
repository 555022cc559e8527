"""The benchmark cases of intervals, gates and the other analyses."""

from functools import partial
from importlib import import_module

import numpy as np
import polars as pl
from common import ROWS, US, Case, scores

import polars_eval as pe


def interval(metric, actual="y", **options):
    given = {"metrics": metric, "by": "g", **options}
    contenders = {
        US: lambda f: pe.on(f).interval(actual, "s", **given)["estimate"].mean(),
        "our score": lambda f: pe.on(f).score(actual, "s", **given)[metric].mean(),
    }
    return Case(partial(scores, 100), contenders)


def claims():
    random, rows = np.random.default_rng(0), ROWS // 20
    risk = random.lognormal(0, 0.5, rows)
    models = {f"m{i}": risk * random.lognormal(0, 0.2, rows) for i in range(5)}
    paid = random.poisson(risk / 5) * random.gamma(2, 2.5, rows)
    return pl.DataFrame({"y": paid, "w": random.random(rows) + 0.1, **models})


def tweedie():
    name, inputs = "tweedie_deviance", ("y", pl.selectors.starts_with("m"))
    given = {"power": 1.5, "weight": "w", "guard": "quiet"}
    contenders = {
        US: lambda f: pe.on(f).compare(*inputs, metric=name, **given)["estimate"].mean(),
        "our score": lambda f: pe.on(f).score(*inputs, metrics=name, **given)[name].mean(),
    }
    return Case(claims, contenders)


def isotonic(frame):
    y, scores = frame["y"].to_numpy(), frame["s"].to_numpy()
    fit = import_module("sklearn.isotonic").IsotonicRegression().fit(scores, y)
    return fit.predict(scores[:1000]).mean()


def queries():
    random, rows = np.random.default_rng(0), ROWS // 5
    grade = random.integers(0, 4, rows) * (random.random(rows) < 0.3)
    score = grade / 3 + random.normal(size=rows)
    return pl.DataFrame({"query": np.arange(rows) // 100, "y": grade, "s": score})


def ndcg(frame, **units):
    return pe.on(frame).ndcg("y", "s", top=10, **units)["ndcg"].mean()


def year():
    random, rows = np.random.default_rng(0), ROWS // 30
    frame = scores(3, rows).with_columns(day=pl.Series(random.integers(0, 365, rows)).cast(pl.Date))
    return frame, pe.on(frame.filter(pl.col("day") < pl.date(1970, 2, 1))).baseline(NIGHTLY)


def features():
    random, rows = np.random.default_rng(0), ROWS // 5
    return [pl.DataFrame(random.normal(shift, size=(rows, 20))) for shift in (0, 0.05)]


def rapid_psi(frames):
    psi = import_module("rapidstats.drift").psi
    return np.mean([psi(old, new, bin_count=10) for old, new in zip(*frames, strict=True)])


def errors(rows):
    """20 features of 8 values, and a rate of 10% that is 30% in one pair of values."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"f{i}": random.integers(0, 8, rows) for i in range(20)})
    rate = np.where((frame["f3"] == 1) & (frame["f7"] == 5), 0.3, 0.1)
    names = pl.all().cast(pl.String)
    return frame.select(names, zero=0.0, error=pl.Series(random.random(rows) < rate).cast(float))


def weakest(frame):
    features = pl.selectors.starts_with("f")
    given = {"features": features, "metric": "mae", "guard": "quiet"}
    return pe.on(frame).weak_segments("zero", "error", **given)["n"][0]


def weakest_known(frame):
    table = pe.on(frame).score("zero", "error", metrics="mae", by=["f3", "f7"], guard="quiet")
    return table.sort("mae")["n"][-1]


def sliceline(frame):
    finder = import_module("sliceline").Slicefinder(
        alpha=0.99, k=1, max_l=2, min_sup=50, verbose=False
    )
    finder.fit(frame.drop("zero", "error").cast(int).to_numpy(), frame["error"].to_numpy())
    return finder.top_slices_statistics_[0]["slice_size"]


def competition():
    """30,000 series of 200 steps, with 3 origins, 28 horizons and 5 models."""
    random, series = np.random.default_rng(0), ROWS * 3 // 1000
    history = pl.DataFrame({"unique_id": [f"item {i}" for i in range(series)]}).join(
        pl.DataFrame({"step": range(200)}), how="cross"
    )
    day = (pl.col("step") + 19000).cast(pl.Date)
    history = history.with_columns(ds=day, y=random.gamma(4, 5, history.height))
    forecasts = history.filter(pl.col("step") >= 116).with_columns(
        cutoff=((pl.col("step") - 116) // 28 * 28 + 19115).cast(pl.Date)
    )
    models = {f"m{i}": pl.col("y") + random.normal(0, 5 + i, forecasts.height) for i in range(5)}
    return forecasts.with_columns(**models).drop("step"), history.drop("step")


def backtest(frames):
    given = {"history": frames[1], "season": 7, "metrics": ["mase", "rmsse", "mae", "rmse"]}
    return pe.on(frames[0]).backtest("y", guard="quiet", **given)["estimate"].mean()


def utilsforecast(frames):
    losses = import_module("utilsforecast.losses")
    scaled = [partial(each, seasonality=7) for each in (losses.mase, losses.rmsse)]
    evaluate = import_module("utilsforecast.evaluation").evaluate
    found = evaluate(frames[0], [*scaled, losses.mae, losses.rmse], train_df=frames[1])
    return found.select(pl.mean_horizontal(pl.col(pl.Float64).mean())).item()


def ensembles():
    random, rows = np.random.default_rng(0), ROWS // 50
    return pl.DataFrame({"y": random.normal(size=rows), "draws": random.normal(size=(rows, 100))})


def scoringrules(frame):
    score = import_module("scoringrules").crps_ensemble
    return score(frame["y"].to_numpy(), frame["draws"].to_numpy(), estimator="pwm").mean()


LISTED = {
    "ndcg": "ndcg_cut_10",
    "recall_at": "recall_10",
    "hit_rate": "success_10",
    "average_precision_at": "map_cut_10",
    "precision_at": "P_10",
}


def of_lists(frame, metrics=tuple(LISTED)):
    given = {"metrics": metrics, "top": 10, "per": "query", "missing": "unranked"}
    return pe.on(frame).score("y", "s", **given)["ndcg"].item()


def trec_eval(frame):
    lists = frame.group_by(pl.col("query").cast(str)).agg("y", "s").rows()
    names = [str(place) for place in range(100)]
    judged, run = ({row[0]: dict(zip(names, row[i], strict=True)) for row in lists} for i in (1, 2))
    found = (
        import_module("pytrec_eval").RelevanceEvaluator(judged, set(LISTED.values())).evaluate(run)
    )
    return np.mean([each["ndcg_cut_10"] for each in found.values()])


def recommendations():
    random, users = np.random.default_rng(0), ROWS // 10
    items = random.integers(0, 99_000, (users, 1)) + np.arange(10) * random.integers(
        1, 4, (2, users, 1)
    )
    return pl.DataFrame({"liked": items[0], "offered": items[1]}).cast(pl.List(pl.Int64))


def listed_recall(frame):
    found = pl.col("liked").list.set_intersection("offered").list.len()
    return frame.select((found / pl.col("liked").list.len()).mean()).item()


def two_tables():
    rows = scores().with_columns(id=pl.row_index().cast(pl.Int64))
    return rows["id", "s"], rows["id", "y"].sample(fraction=0.9, shuffle=True, seed=0)


NIGHTLY = {"actual": "y", "predicted": "s", "time": "day", "by": "g"}
NIGHTLY["gate"] = [{"metric": "roc_auc", "max_worsening": 0}]


def followed(rows, *, in_days):
    random = np.random.default_rng(0)
    risk = random.normal(size=rows)
    true, left = random.exponential(1000 / np.exp(risk)), random.exponential(1000, rows)
    time = np.minimum(true, left)
    return pl.DataFrame({"t": np.ceil(time) if in_days else time, "e": true <= left, "s": risk})


def concordance(rows, *, in_days=True, has_peers=True):
    outcome = pe.survival("t", "e")

    def lifelines(frame):
        t, e, s = (column.to_numpy() for column in frame)
        return import_module("lifelines.utils").concordance_index(t, -s, e)

    def survival(frame):
        (t, e, s), peer = (column.to_numpy() for column in frame), import_module("survival")
        return peer.concordance(peer.Surv(t, e), scores=s, reverse=True).concordance

    contenders = {US: lambda f: pe.on(f).concordance(outcome, "s").item()}
    if has_peers:
        contenders |= {"lifelines": lifelines, "survival": survival}
    else:
        contenders["our score, lazy"] = lambda f: (
            pe.on(f.lazy()).concordance(outcome, "s").collect().item()
        )
    # The package survival takes times that are nearly equal for ties.
    return Case(partial(followed, rows, in_days=in_days), contenders, 1e-7)


def concordance_interval():
    outcome = pe.survival("t", "e")
    contenders = {
        US: lambda f: pe.on(f).interval(outcome, "s")["estimate"].item(),
        "our score": lambda f: pe.on(f).concordance(outcome, "s").item(),
    }
    return Case(partial(followed, ROWS // 10, in_days=True), contenders)


CASES = {
    "Concordance with its interval, 1M rows": concordance_interval(),
    "Concordance, 1M rows, times in days": concordance(ROWS // 10),
    "Concordance, 1M rows, no two times alike": concordance(ROWS // 10, in_days=False),
    "Concordance, times in days": concordance(ROWS, has_peers=False),
    "Concordance, no two times alike": concordance(ROWS, in_days=False, has_peers=False),
    "Join scores with their labels": Case(
        two_tables,
        {
            US: lambda d: pe.on(d[0]).with_actuals(d[1], on="id")["y"].mean(),
            "bare Polars": lambda d: d[0].join(d[1], "id", "left")["y"].mean(),
        },
    ),
    "Gate a year of nights in 3 groups, 330,000 rows": Case(
        year,
        {
            US: lambda d: pe.on(d[0]).gate(NIGHTLY, baseline=d[1]).table["estimate"].mean(),
            "our score": lambda d: pe.on(d[0]).roc_auc("y", "s", by=["day", "g"])["roc_auc"].mean(),
        },
    ),
    # Each library has bins of its own, so the answers agree only roughly.
    "Drift of 20 columns, 2M rows a side": Case(
        features,
        {US: lambda d: pe.on(d[1]).drift(reference=d[0])["psi"].mean(), "rapidstats": rapid_psi},
        0.2,
    ),
    "Weak segments, 200,000 rows of 20 features": Case(
        partial(errors, ROWS // 50), {US: weakest, "sliceline": sliceline}
    ),
    "Weak segments, 2M rows of 20 features": Case(
        partial(errors, ROWS // 5),
        {US: weakest, "our score by the pair": weakest_known},
    ),
    "Backtest of 30,000 series, 5 models and 4 metrics": Case(
        competition, {US: backtest, "utilsforecast": utilsforecast}
    ),
    "CRPS, 200,000 rows of 100 draws": Case(
        ensembles,
        {
            US: lambda f: pe.on(f).crps("y", pe.samples("draws")).item(),
            "scoringrules": scoringrules,
        },
    ),
    "Calibration, 100 groups": Case(
        partial(scores, 100),
        {
            US: lambda f: pe.on(f).calibration("y", "s", by="g").height,
            "our AUC alone": lambda f: pe.on(f).roc_auc("y", "s", by="g").height,
        },
    ),
    "Isotonic fit": Case(
        scores,
        {
            US: lambda f: f[:1000].select(pe.on(f).recalibration("y", "s"))["s"].mean(),
            "scikit-learn": isotonic,
        },
    ),
    "Interval of RMSE, 100 groups": interval("rmse", "w"),
    "Interval of R², 100 groups": interval("r2", "w"),
    "Interval of F-score, 100 groups": interval("f_score", cutoff=0.5),
    "Interval of log loss, 100 groups": interval("log_loss"),
    "Interval of AUC, 100 groups": interval("roc_auc"),
    "Interval of average precision, 100 groups": interval("average_precision"),
    "Compare 5 models of 500,000 rows, weighted Tweedie": tweedie(),
    "Five metrics of lists, 2M rows in 20,000 queries": Case(
        queries, {US: of_lists, "pytrec_eval": trec_eval}, 1e-6
    ),
    "The same five against one": Case(
        queries, {US: of_lists, "our NDCG alone": partial(of_lists, metrics="ndcg")}
    ),
    "Recall of list columns, 1M users with 10 items": Case(
        recommendations,
        {US: lambda f: pe.on(f).recall_at("liked", "offered").item(), "bare Polars": listed_recall},
    ),
    "NDCG per query, 2M rows in 20,000 queries": Case(
        queries, {US: partial(ndcg, per="query"), "ours with by": partial(ndcg, by="query")}
    ),
}
