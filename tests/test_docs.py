"""Every example runs, and shows what it prints."""

import doctest
import importlib
import inspect
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
from conftest import ROOT

import polars_eval as pe
from polars_eval.api.accessors import ExprEval
from polars_eval.api.methods import FrameEval
from polars_eval.api.plots import FramePlot
from polars_eval.api.summary import SummaryPlot
from polars_eval.gates.loading import load_spec

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = ["charts.md", "forecasts.md", "gates.md", "recipes.md", "segments.md", "summaries.md"]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
#: Between the blocks of a page, which run as one program.
BREAK = "\f"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONWARNINGS": "error::UserWarning",
    "PYTHONUTF8": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def execute(command, folder):
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


def slow_among(names, cases):
    """The cases, with those marked slow whose first value has one of the names."""
    marked = []
    for first, *rest in cases:
        name = getattr(first, "name", first)
        marked.append(
            pytest.param(first, *rest, id=name, marks=[pytest.mark.slow] * (name in names))
        )
    return marked


@pytest.mark.parametrize("page", slow_among(SLOW_PAGES, zip(PAGES)))
def test_code_blocks_run_and_show_their_output(page, clone):
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    python = [block[2] for block in blocks if block[1] == "python"]
    program = "".join(f"{code}print({BREAK!r})\n" for code in python)
    program += "".join(f"{name}()\n" for name in re.findall(r"def (test_\w+)", program))
    printed = iter(execute([sys.executable, "-c", program], clone).split(f"{BREAK}\n"))
    output, expected = "", []
    for block in blocks:
        if block[1] == "python":
            output = next(printed)
        elif block[1] == "toml":
            assert load_spec(tomllib.loads(block[2])).gates
        elif block[1] == "sh" and not block[2].startswith("make"):
            output = execute(["sh", "-ec", block[2]], clone)
        expected.append(f"```text\n{output}```" if block[1] == "text" else block[0])
    fresh = BLOCK.sub(lambda _: expected.pop(0), text)
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(fresh, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == fresh
    for link in re.findall(r"\]\((?!http)(.+?)\)", BLOCK.sub("", text)):
        assert (page.parent / link.partition("#")[0]).exists()


@pytest.mark.parametrize(
    ("name", "shows"),
    slow_among(
        ["dagster_check", "promote", "holdout_to_cutoff"],
        [
            ("choose_a_classifier", "held_out"),
            ("score_forecasts", "tied_with_best"),
            ("nightly_gate", "(?s)PASSED.*FAIL  2024-05-20 .*roc_auc.*FAIL  2024-06-12 .*hour"),
            ("dagster_check", r"(?s)05-19 published \*\*PASSED.*05-20 held \*\*FAILED"),
            ("promote", "(?s)wait.*promote.*version 2"),
            ("fraud", r"smote \[\('train', False, 39600\), \('train', True, 39600\)"),
            ("holdout_to_cutoff", r"cost +┆ 0.01"),
        ],
    ),
)
def test_examples(name, shows, clone):
    assert re.search(shows, execute([sys.executable, f"examples/{name}.py"], clone))


@pytest.mark.slow
def test_the_gallery_has_every_picture(clone):
    execute([sys.executable, "examples/gallery.py", clone], clone)
    assert {p.name for p in clone.glob("*.png")} == set(os.listdir(ROOT / "docs" / "gallery"))


def test_docstring_examples():
    found = pkgutil.walk_packages(pe.__path__, "polars_eval.")
    modules = [importlib.import_module(m.name) for m in found if not m.name.endswith("__main__")]
    owners = [each for module in (pe, *modules) for each in vars(module).values() if callable(each)]
    docs = {
        inspect.getdoc(o) for o in owners if getattr(o, "__module__", "").startswith("polars_eval")
    }
    runner = doctest.DocTestRunner()
    for doc in sorted(filter(None, docs)):
        runner.run(
            doctest.DocTestParser().get_doctest(doc, {"pl": pl, "pe": pe}, doc[:50], None, 0)
        )
    assert runner.failures == 0 and runner.tries > 150


def public_functions():
    classes = [ExprEval, FrameEval, FramePlot, SummaryPlot, pe.Baseline, pe.GateResult, pe.Summary]
    found = [getattr(owner, name) for owner in (pe, pe.distributed) for name in owner.__all__]
    found += [each for owner in classes for name, each in vars(owner).items() if name[0] != "_"]
    return [each for each in found if inspect.isfunction(each) or each is pe.Rule]


def test_every_option_is_listed_with_its_default():
    rows = re.findall(
        r"^\| (`.*?) \|(.*?)\|(.*)", (ROOT / "docs/options.md").read_text(), re.MULTILINE
    )
    said = {}
    for names, default, meaning in rows:
        for name in re.findall(r"`(\w+)`", names):
            said[name] = said.get(name, "") + default + meaning
    used = set()
    for function in public_functions():
        for name, parameter in inspect.signature(function).parameters.items():
            used.add(name)
            default, is_named = parameter.default, parameter.kind is parameter.KEYWORD_ONLY
            if is_named or default is not parameter.empty:
                assert name in said, (name, function)
                shown = f"`{default!r}`".replace("'", '"')
                assert default in (None, parameter.empty) or shown in said[name], (name, function)
    assert said.keys() <= used


@pytest.mark.slow
def test_the_site_builds_with_search_and_no_broken_link(tmp_path):
    execute([sys.executable, ROOT / "scripts/manual.py", tmp_path / "site"], tmp_path)
    reference = (tmp_path / "site/reference/polars_eval.html").read_text(encoding="utf-8")
    index = (tmp_path / "site/search/search_index.json").read_text(encoding="utf-8")
    assert "FrameEval.best_cutoff" in reference
    assert all(f'"docs/{page.stem}.html"' in index for page in PAGES if page.stem != "README")
