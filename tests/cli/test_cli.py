import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import click
import polars as pl
import pytest
from conftest import REFERENCE, ROOT, binary, needs_reference

from polars_eval.cli import main
from polars_eval.cli.group import COMMANDS

TUMOURS = ROOT / "examples" / "data" / "tumours.csv"
COLUMNS = ["--actual", "actual", "--predicted", "score"]
GATES = """
actual = "actual"
predicted = "score"
by = ["g"]
[[gate]]
metric = "roc_auc"
min = 0.7
max_worsening = 0.0
"""


@needs_reference
def test_the_lending_club_figures(run):
    words = [
        "score",
        REFERENCE / "data/lending_club_oof.csv",
        *COLUMNS,
        "--by",
        "model",
        "--metric",
        "roc_auc",
    ]
    assert [line.split()[::2] for line in run(*words).stdout.splitlines()[1:]] == [
        ["logistic", "0.7526"],
        ["rate_only", "0.7412"],
        ["tree", "0.7243"],
    ]
    assert len(run(*words, "--by", "fold").stdout.splitlines()) == 16


def test_score_agrees_with_python_in_every_format(run):
    words = [
        "score",
        TUMOURS,
        *COLUMNS,
        "--by",
        "model",
        "--metric",
        "f_score",
        "--cutoff",
        "0.3",
        "--option",
        "beta=2",
    ]
    expected = (
        pl.read_csv(TUMOURS)
        .eval.f_score("actual", "score", by="model", cutoff=0.3, beta=2)["f_score"]
        .to_list()
    )
    assert [
        row["f_score"] for row in json.loads(run(*words, "--format", "json").stdout)
    ] == expected
    assert (
        pl.read_csv(run(*words, "--format", "csv", "--streaming").stdout_bytes)["f_score"].to_list()
        == expected
    )
    assert f"{expected[0]:.4f}" in run(*words).stdout


def test_flags_go_to_standard_error_in_the_words_of_the_command_line(run):
    words = [TUMOURS, *COLUMNS, "--metric", "precision"]
    result = run("score", *words)
    assert result.exit_code == 0 and "null" in result.stdout and "--cutoff 0.5" in result.stderr
    assert [run("check", *words, *more).exit_code for more in ([], ["--cutoff", "0.5"])] == [1, 0]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["score", "nowhere.csv", *COLUMNS], "no file"),
        (["score", TUMOURS, *COLUMNS, "--metric", "rmes"], 'Did you mean "rmse"'),
        (["score", TUMOURS, "--actual", "fold", "--predicted", "score"], "--task classification"),
        (["score", TUMOURS, "--actual", "actual"], "--predicted"),
        (["plot", "roc", TUMOURS, *COLUMNS, "-o", "a.jpg"], ".png"),
        (["report", TUMOURS, *COLUMNS, "-o", TUMOURS], "would be lost"),
        (["gate", "nowhere.toml", TUMOURS], "nowhere.toml"),
        (["gate", TUMOURS, TUMOURS], "not valid TOML"),
    ],
)
def test_errors_exit_2_without_a_traceback(run, words, said):
    result = run(*words)
    assert result.exit_code == 2 and said in result.stderr and "Traceback" not in result.output


def test_compare_concludes_in_a_sentence(run):
    lines = run("compare", TUMOURS, *COLUMNS).stdout.splitlines()
    assert lines[1].startswith("logistic") and lines[-1].startswith(
        '"logistic" leads (roc_auc 0.897)'
    )
    board = json.loads(
        run(
            "compare",
            TUMOURS,
            *COLUMNS,
            "--fold",
            "fold",
            "--reference",
            "tree",
            "--format",
            "json",
        ).stdout
    )
    assert (board[-1]["difference"], board[-1]["method"]) == (0, "corrected_t")


@pytest.mark.parametrize("how", [[], ["--streaming"]])
def test_a_nightly_job(run, how):
    Path("g.toml").write_text("\ufeff" + GATES)
    binary(3000, shift=2).write_parquet("old.parquet")
    night = binary(3000, seed=2, shift=2)
    assert run("baseline", "g.toml", "old.parquet", "-o", "b.json", *how).exit_code == 0
    words = ["gate", "g.toml", "new.csv", "--baseline", "b.json", "--junit", "j.xml", *how]
    for frame, status, failures in [
        (night, 0, "0"),
        (night.filter(pl.col("g") > 0), 1, "1"),
        (night.clear(), 1, "1"),
    ]:
        frame.write_csv("new.csv")
        result = run(*words, "--format", "json")
        assert (result.exit_code, json.loads(result.stdout)["passed"]) == (status, not status)
        assert ElementTree.parse("j.xml").getroot().get("failures") == failures
    Path("new.csv").write_text("")
    assert run(*words).exit_code == 2 and ElementTree.parse("j.xml").getroot().get("errors") == "1"


def test_group_names_stay_text(run):
    names = ["=1+1", "@x", "-2", "\x1b[31mred", "a|b\nc", "<b>[x](y)", "[bold]z"]
    frame = pl.concat(binary(60).with_columns(g=pl.lit(name)) for name in names)
    frame.write_parquet("a.parquet")
    Path("g.toml").write_text(GATES.replace("max_worsening = 0.0", ""))
    words = ["score", "a.parquet", *COLUMNS, "--by", "g"]
    table = run(*words, color=True).stdout.split("\n", 1)[1]
    assert "\x1b" not in table and "[bold]z" in table and len(table.splitlines()) == len(names)
    cells = [row[0] for row in csv.reader(run(*words, "--format", "csv").stdout.splitlines())]
    assert {"'=1+1", "'@x", "'-2"} < set(cells)
    assert {row["g"] for row in json.loads(run(*words, "--format", "json").stdout)} == set(names)
    markdown = run("gate", "g.toml", "a.parquet", "--format", "markdown", "--junit", "j.xml").stdout
    assert (
        r"\<b\>\[x\](y)" in markdown
        and r"a\|b" in markdown
        and len(markdown.splitlines()) == 4 + len(names)
    )
    assert any(
        "<b>[x](y)" in case.get("name") for case in ElementTree.parse("j.xml").iter("testcase")
    )


def test_a_huge_gate_file_is_refused_at_once(run):
    Path("g.toml").write_text(GATES + "#" * 2**20)
    assert "over 1 MB" in run("gate", "g.toml", TUMOURS).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(run, command):
    assert f"polars-eval {command}" in run(command, "--help").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_quotes_each_one(name):
    assert main.get_command(None, name).help.startswith(COMMANDS[name][1])


def test_the_help_loads_no_command():
    code = "import sys, polars_eval.cli as c; c.main(['-h'], standalone_mode=False); "
    code += "sys.exit(bool({'numpy', 'polars_eval.cli.options'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_misspelt_command_is_refused(run):
    done = run("scroe")
    has_hints = hasattr(click.exceptions, "NoSuchCommand")
    assert done.exit_code == 2 and ("'score'" if has_hints else "scroe") in done.stderr


def test_help_starts_with_what_most_calls_need(run):
    first, rest = run("compare", "--help").stdout.split("More options:")
    assert len(first.splitlines()) < 32 and "--metric" in first and "--weight-kind" in rest
    assert "--weight-kind" not in first and "--separator" in rest.split("Reading files:")[1]
