"""Two tables, and the files of other tools."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from conftest import binary
from polars.testing import assert_frame_equal

import polars_eval as pe


@pytest.fixture
def table(run):
    def printed(words):
        result = run(*words.split(), "--format", "json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return printed


@pytest.fixture
def refusal(run):
    def said(words):
        result = run(*words.split())
        assert result.exit_code == 2, result.stdout
        return result.stderr

    return said


def test_a_solution_and_a_submission(table, refusal):
    truth = pl.DataFrame({"id": range(100)}).with_columns(y=pl.col("id") % 2)
    truth.reverse().write_csv("solution.csv")
    truth.with_columns(y=(pl.col("y") + (pl.col("id") < 25)) % 2).write_parquet("all.parquet")
    truth[:50].write_csv("half.csv")
    given = "--actual y --predicted y --metric accuracy"
    joined = f"{given} --actuals solution.csv --on id"
    assert "--actuals FILE --on KEY" in refusal(f"score solution.csv all.parquet {given}")
    assert table(f"score all.parquet {joined}") == [{"n": 100, "accuracy": 0.75, "flags": []}]
    assert table(f"score all.parquet {joined} --streaming")[0]["accuracy"] == 0.75
    assert table(f"score half.csv {joined}")[0]["accuracy"] == 1
    assert table(f"score half.csv {joined} --complete")[0]["accuracy"] is None
    truth.with_columns(pl.col("id").cast(pl.String).str.zfill(3)).write_csv("solution.csv")
    assert '"0" against "000"' in refusal(f"score all.parquet {joined}")
    assert '"half.csv": There is no column "q"' in refusal(f"score half.csv {joined} --by q")
    assert "--on KEY" in refusal(f"score half.csv {given} --actuals solution.csv")


@pytest.mark.parametrize(
    "words",
    [
        "score FILE --by g",
        "compare FILE --predicted w",
        "gaps FILE --across g --metric brier",
        "weak-segments FILE --feature g",
        "explain-change FILE --reference FILE --feature g",
    ],
)
def test_every_command_gives_the_result_of_the_joined_table(words, table):
    rows = binary().with_columns(id=pl.row_index())
    rows.write_csv("joined.csv")
    rows.drop("actual", "g").write_csv("scores.csv")
    rows["id", "actual", "g"].reverse().write_csv("labels.csv")
    words += " --actual actual --predicted score"
    two = words.replace("FILE", "scores.csv") + " --actuals labels.csv --on id"
    one = words.replace("FILE", "joined.csv")
    assert_frame_equal(pl.DataFrame(table(two)), pl.DataFrame(table(one)), rel_tol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_nightly_job_on_two_tables_is_that_on_their_join(seed, run):
    Path("gates.toml").write_text(
        'actual = "actual"\npredicted = "score"\ntime = "day"\nlabel_delay = "2d"\n'
        'max_missing = {actual = 0.2}\n[[gate]]\nmetric = "roc_auc"\nmax_worsening = 0.1\n'
    )
    rng, start = np.random.default_rng(seed), dt.date(2024, 1, 1)
    rows = binary(6000, seed).with_columns(
        id=pl.row_index(), day=start + pl.duration(days=pl.row_index() // 200)
    )
    has_come = pl.Series(rng.random(6000) > 0.05) & (rows["id"] < 5600 - 200 * (seed % 2))
    rows.with_columns(pl.when(has_come).then("actual")).write_parquet("joined")
    rows.drop("actual").write_parquet("scores")
    rows.filter(has_come)["id", "actual"].sample(fraction=1, shuffle=True, seed=seed).write_csv(
        "labels"
    )
    pl.read_parquet("joined")[:4000].write_parquet("old joined")
    pl.read_parquet("scores")[:4000].write_parquet("old scores")
    verdicts = []
    for name, join in [("joined", []), ("scores", ["--actuals", "labels", "--on", "id"])]:
        assert run("baseline", "gates.toml", f"old {name}", "-o", "b.json", *join).exit_code == 0
        done = run(
            "gate", "gates.toml", name, "--baseline", "b.json", "--since", "2024-01-30", *join
        )
        verdicts.append((done.exit_code, done.stdout))
    scores, labels = pl.scan_parquet("scores"), pl.scan_csv("labels")
    result = scores.eval.with_actuals(labels, on="id").eval.gate(
        "gates.toml", baseline="b.json", since="2024-01-30"
    )
    assert verdicts[0] == verdicts[1]
    # On odd seeds, the labels that are due have not come.
    assert verdicts[0][0] == int(not result.passed) == seed % 2


def test_only_a_file_whose_labels_are_not_due_may_lack_their_column(run, refusal):
    Path("gates.toml").write_text(
        'actual = "actual"\npredicted = "score"\ntime = "day"\nlabel_delay = "1d"\n'
        'max_missing = {actual = 0.2}\n[[gate]]\nmetric = "roc_auc"\nmin = 0.5\n'
    )
    rows = binary(3000).with_columns(
        day=dt.date(2024, 1, 1) + pl.duration(days=pl.row_index() // 1000)
    )
    rows[:1900].write_csv("old.csv")
    rows[1900:2000].write_csv("part.csv")
    rows[1900:2000].rename({"actual": "actaul"}).write_csv("misspelt.csv")
    rows[2000:].drop("actual").write_parquet("tonight")
    assert run("gate", "gates.toml", "old.csv", "part.csv", "tonight").exit_code == 0
    assert '"misspelt.csv" has no column "actual"' in refusal(
        "gate gates.toml old.csv misspelt.csv tonight"
    )
    rows[1990:].drop("actual").write_csv("from before midnight.csv")
    assert run("gate", "gates.toml", "old.csv", "from before midnight.csv").exit_code == 0
    # On the night before, those labels were not due either.
    files = ["old.csv", "misspelt.csv", "tonight"]
    assert run("gate", "gates.toml", *files, "--until", "2024-01-02").exit_code == 0


def test_no_labels_yet_is_no_error_and_labels_are_never_overwritten(table, refusal):
    binary().with_columns(id=pl.row_index()).drop("actual").write_csv("scores.csv")
    Path("labels.html").write_text("id,actual\n")
    given = "scores.csv --actuals labels.html --on id --actual actual --predicted score"
    assert table(f"score {given} --metric roc_auc")[0]["roc_auc"] is None
    refusal(f"plot roc {given} -o labels.html")
    assert Path("labels.html").read_text() == "id,actual\n"


@pytest.mark.slow
def test_a_file_for_each_model(table, refusal):
    good = binary().with_columns(id=pl.row_index())
    good.write_csv("good.csv")
    good.with_columns(score=0.5).write_csv("flat.csv")
    given = "good.csv flat.csv --actual actual --predicted score"
    for command in ("score", "compare"):
        assert "--model-per-file" in refusal(f"{command} {given}")
        found = table(f"{command} {given} --model-per-file")
        assert {row["model"] for row in found} == {"good", "flat"}
    assert table(f"score {given} --allow pooled_models")[0]["n"] == 800
    good.with_columns(score=0.5).reverse().write_csv("flat.csv")
    assert "--model-per-file" in refusal(f"compare {given}")
    assert table(f"compare {given} --model-per-file")[0]["model"] == "good"
    good[:200].write_csv("good.csv")
    good[200:].write_csv("flat.csv")
    assert [row["n"] for row in table(f"compare {given}")] == [400]


def test_trec_files_give_the_figures_of_pytrec_eval(table, refusal):
    rng = np.random.default_rng(0)
    for name in "ab":
        Path(name).write_text(
            "".join(
                f"{q} Q0  d{d}\t{rank} {rng.normal()} tag\n"
                for q in range(301, 342)
                for rank, d in enumerate(rng.permutation(40)[:15])
            )
        )
    judged = ((q, i, d) for q in range(301, 341) for i, d in enumerate(rng.permutation(40)[:9]))
    Path("qrels").write_text("".join(f"{q} 0 d{d} {(i + 1) % 3}\n" for q, i, d in judged))
    names = {
        "ndcg": "ndcg_cut_10",
        "average_precision_at": "map_cut_10",
        "precision_at": "P_10",
        "recall_at": "recall_10",
    }
    judge = pytrec_eval.RelevanceEvaluator(
        pytrec_eval.parse_qrel(Path("qrels").read_text().splitlines()), set(names.values())
    )
    found = table("score a b --qrels qrels --option top=10 --metric " + " --metric ".join(names))
    for row in found:
        theirs = judge.evaluate(pytrec_eval.parse_run(Path(row["model"]).read_text().splitlines()))
        for ours, name in names.items():
            assert row[ours] == pytest.approx(np.mean([each[name] for each in theirs.values()]))
    board = table("compare a b --qrels qrels --metric ndcg --option top=10")
    assert {r["model"]: r["estimate"] for r in board} == pytest.approx(
        {r["model"]: r["ndcg"] for r in found}
    )
    assert "ndcg" in table("score a --qrels qrels")[0]
    assert "--qrels" in refusal("score a --actual grade --predicted score")
    assert "Give the runs as FILE" in refusal("score qrels --qrels a")
    Path("a").write_text("1 Q0 d 1 2.0 t\n1 Q0 d 2 1.0 t\n")
    assert 'has "d" again' in refusal("score a --qrels qrels")


def test_a_hub_file_gives_its_weighted_interval_score(table):
    kinds = [
        ("quantile", "0.1", -10),
        ("quantile", "0.5", 0),
        ("quantile", "0.9", 10),
        ("mean", "NA", 99),
    ]
    rows = [(f"{k:02}", *kind[:2], k + kind[2]) for k in range(40) for kind in kinds]
    hub = pl.DataFrame(rows, ["location", "output_type", "output_type_id", "value"], orient="row")
    truth = pl.DataFrame({"location": hub["location"].unique().sort(), "y": range(40)})
    hub.write_csv("hub.csv")
    truth.write_csv("truth.csv")
    # An interval of width 20 at alpha 0.2, and a median without error: 0.1 * 20 / 1.5.
    model, joined = (
        pe.quantiles("value", level="output_type_id"),
        hub.eval.with_actuals(truth, on="location"),
    )
    assert joined.eval.wis("y", model).item() == pytest.approx(4 / 3)
    assert joined.lazy().eval.score("y", predicted=model).collect()["n"][0] == 40
    given = "score hub.csv --actuals truth.csv --on location --actual y --predicted value"
    assert table(f"{given} --quantile-level output_type_id --metric wis")[0][
        "wis"
    ] == pytest.approx(4 / 3)
    assert table(f"{given} --metric mae")[0] == {
        "n": 160,
        "mae": None,
        "flags": ["pooled_quantiles"],
    }


ROWS = [(f"{i + 1}", f"{10.25 + i}", f"{11.75 + i}") for i in range(20)]
SAVED = {
    "R, with tabs": '"y"\t"p"\n' + "".join(f'"{i}"\t{y}\t{p}\n' for i, y, p in ROWS),
    "R, by default": '"y" "p"\n' + "".join(f'"{i}" {y} {p}\n' for i, y, p in ROWS),
    "R, with commas": '"y","p"\n' + "".join(f'"{i}",{y},{p}\n' for i, y, p in ROWS),
    "R, unquoted": "y p\n" + "".join(f"{i} {y} {p}\n" for i, y, p in ROWS),
    "Orange": "y\tp\ncontinuous\tcontinuous\nclass\tmeta\n"
    + "".join(f"{y}\t{p}\n" for _, y, p in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_tables_of_other_tools(name, table):
    Path("f").write_text(SAVED[name])
    assert table("score f --actual y --predicted p --metric mae") == [
        {"n": 20, "mae": 1.5, "flags": []}
    ]


def test_a_decimal_comma_is_no_row_name_and_a_class_is_no_header(table, refusal):
    Path("f").write_text("y,p\n" + "".join(f"{i},{i},5\n" for i in range(20)))
    assert "past the last column" in refusal("score f --actual y --predicted p")
    Path("f").write_text("y,p\ndef,def\nclass,class\n")
    assert table("score f --actual y --predicted p --metric accuracy")[0]["n"] == 2
    Path("f").write_text("y\tp\nno yes\tno yes\nclass\tmeta\nno\tno\n?\tyes\nyes\tno\n")
    assert (
        table("score f --actual y --predicted p --metric accuracy --missing drop")[0]["accuracy"]
        == 0.5
    )


@pytest.mark.parametrize(
    "spell",
    [
        str,
        json.dumps,
        lambda tags: str(tuple(tags)),
        lambda tags: str(np.array(tags)),
        lambda tags: str(list(np.array(tags))),
        lambda tags: str(np.array([ord(tag) for tag in tags])),
        lambda tags: "{" + ",".join(tags) + "}",
        lambda tags: "[" + ", ".join(tags) + "]",
    ],
)
def test_lists_in_a_csv(spell, table):
    pairs = [("ab", "ba"), ("a", "ac"), ("c", "c"), ("bc", "b"), ("", "")] * 15
    rows = [(spell(list(a)), spell(list(p))) for a, p in pairs]
    pl.DataFrame(rows, ["y", "p"], orient="row").write_csv("f")
    found = table("score f --actual y --predicted p --metric f_score --average micro")
    assert found[0]["f_score"] == pytest.approx(5 / 6)


@pytest.mark.parametrize("classes", [("[CLS]", "[SEP]"), ("[0, 10]", "(10, 20]")])
def test_classes_in_brackets_are_no_lists(classes, table):
    pl.DataFrame({"y": classes * 2, "p": [classes[0]] * 3 + [classes[1]]}).write_csv("f")
    assert table("score f --actual y --predicted p --metric accuracy")[0]["accuracy"] == 0.75


def test_a_spark_stream_gives_only_its_committed_files(table):
    for folder in ("sink/_spark_metadata", "sink/day=1"):
        Path(folder).mkdir(parents=True)
    for name in ("first", "dead", "second"):
        pl.DataFrame({"y": [1.0], "p": [2.0]}).write_parquet(f"sink/day=1/{name}")
    for batch, name in [("9.compact", "first"), ("10", "second"), (".11.tmp", "dead")]:
        entry = json.dumps({"path": f"hdfs://elsewhere/sink/day=1/{name}", "action": "add"})
        Path("sink/_spark_metadata", batch).write_text(f"v1\n{entry}")
    for given in ("sink", "sink/day=1", "sink/day=1/*"):
        assert table(f"score {given} --actual y --predicted p --metric mae")[0]["n"] == 2


def test_dates_as_people_save_them(run, refusal):
    gates = 'actual = "y"\npredicted = "p"\ntime = "day"\nKEY\n[[gate]]\nmetric = "mae"\nmax = 2\n'

    def windows(form, first, *words, key=""):
        days = (dt.date(2025, 3, first + i % 3).strftime(form) for i in range(90))
        Path("f").write_text(
            "day,y,p\n" + "".join(f"{d},{i}.5,{i + 1}.5\n" for i, d in enumerate(days))
        )
        Path("g.toml").write_text(gates.replace("KEY", key))
        done = run("gate", "g.toml", "f", *words)
        return done.exit_code == 0 and all(
            f"2025-03-{first + i:02}" in done.stdout for i in range(3)
        )

    assert windows("%d.%m.%Y", 13) and windows("%m/%d/%Y", 13) and windows("%Y%m%d", 1)
    assert not windows("%d/%m/%Y", 1)
    assert "--date-format" in refusal("gate g.toml f")
    assert windows("%d/%m/%Y", 1, "--date-format", "%d/%m/%Y")
    assert windows("%d%m%y", 1, key='date_format = "%d%m%y"')
    assert "does not have the format" in refusal("gate g.toml f --date-format %Y-%m-%d")


def test_keys_that_are_times_are_joined_as_times(table, refusal):
    Path("p").write_text("day,p\n01/01/2024,10\n02/01/2024,20\n03/01/2024,30\n")
    days = [dt.date(2024, *each) for each in [(1, 1), (2, 1), (3, 1), (1, 2), (1, 3)]]
    truths = pl.DataFrame({"day": days, "y": [10, 20, 30, 11, 12]})
    given = "score p --actuals t --on day --actual y --predicted p --metric mae"
    truths.write_parquet("t")
    assert "--date-format" in refusal(given)
    for save in (
        truths.write_parquet,
        truths.write_csv,
        truths.cast({"day": pl.Datetime}).write_csv,
    ):
        save("t")
        assert table(f"{given} --date-format %m/%d/%Y")[0]["mae"] == 0
        assert table(f"{given} --date-format %d/%m/%Y")[0]["mae"] == 9


def test_two_submissions_are_not_pooled_and_a_skipped_case_counts_in_its_group(table, refusal):
    rows = binary().with_columns(id=pl.row_index())
    rows.drop("score").write_csv("truth")
    rows.drop("actual").write_csv("a")
    rows.drop("actual")[20:].reverse().write_csv("b")
    Path("g.toml").write_text(
        'actual="actual"\npredicted="score"\n[[gate]]\nmetric="roc_auc"\nmin=0.6'
    )
    join = "--actuals truth --on id"
    given = f"{join} --actual actual --predicted score --metric roc_auc --by g"
    assert "--model-per-file" in refusal(f"score a b {given}")
    assert "--model-per-file" in refusal(f"gate g.toml a b {join}")
    found = table(f"score b {given} --complete")
    assert [(row["g"], row["roc_auc"]) for row in found] == [(0, None), (1, None), (2, None)]


@pytest.mark.parametrize("head", ["d\td\nclass\tmeta", "a b\ta b\n\t", "discrete\td\nc\tm"])
def test_every_form_of_the_header_of_orange(head, table):
    Path("f").write_text(f"y\tp\n{head}\na\ta\nb\ta\nb\tb\n")
    assert table("score f --actual y --predicted p --metric accuracy")[0]["n"] == 3


def test_escapes_in_a_list_of_json(table):
    pl.DataFrame({"y": [json.dumps(["café", 'b"'])], "p": [str(["café", 'b"'])]}).write_csv("f")
    assert table("score f --actual y --predicted p --metric recall_at")[0]["recall_at"] == 1
