"""Builds the manual and the API reference as a site: python scripts/manual.py FOLDER

It fails on a link to a page, a heading or a file that is not there.
"""

import logging
import re
import shutil
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pdoc
from generate import ACCESSOR_IMPORTS, IMPORTS, ROOT
from mkdocs.commands.build import build
from mkdocs.config import load_config

import polars_eval as pe
from polars_eval.api import accessors, plots, summary


def write_reference(folder: Path) -> None:
    # Users reach these through `.eval` and `.plot`, so the package itself does not name them.
    for owner in (accessors.FrameEval, accessors.ExprEval, plots.FramePlot, summary.SummaryPlot):
        setattr(pe, owner.__name__, owner)
        pe.__all__.append(owner.__name__)
    for name in pe._ON_FIRST_USE:
        setattr(pe, name, getattr(pe, name))
    # The methods that are made at run time have annotations as text, which pdoc looks up here.
    exec(IMPORTS + ACCESSOR_IMPORTS, vars(pe))
    with warnings.catch_warnings(action="error", category=UserWarning):
        pdoc.render.configure(show_source=False)
        pdoc.pdoc("polars_eval", output_directory=folder)


def gather(pages: Path) -> None:
    """The pages, and all that they link to, each in its place in the repository."""
    for name in ("docs", "examples", "schemas"):
        shutil.copytree(ROOT / name, pages / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        shutil.copy(ROOT / name, pages)
    write_reference(pages / "reference")


def navigation() -> list[dict[str, object]]:
    """In the order of the manual's own table of contents."""
    contents = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    jobs: dict[str, list[dict[str, str]]] = {}
    rows = re.findall(r"^\| (?:\*\*(.+?)\*\* )?\| \[(.+?)\]\((.+?)\)", contents, re.MULTILINE)
    for job, title, page in rows:
        jobs.setdefault(job or list(jobs)[-1], []).append({title: f"docs/{page}"})
    more = {"API reference": "reference/polars_eval.html", "Changelog": "CHANGELOG.md"}
    more |= {"Example data": "examples/data/README.md", "Contributing": "CONTRIBUTING.md"}
    return [
        {"polars-eval": "README.md"},
        {"Tutorial": "docs/tutorial.md"},
        {"The manual": "docs/README.md"},
        *({job: pages} for job, pages in jobs.items()),
        {"More": [{title: page} for title, page in more.items()]},
    ]


def write_site(folder: Path) -> None:
    with TemporaryDirectory() as scratch:
        gather(pages := Path(scratch, "pages"))
        (settings := Path(scratch, "mkdocs.yml")).write_text("site_name: polars-eval")
        kinds = ("omitted_files", "absolute_links", "unrecognized_links", "anchors")
        config = load_config(
            str(settings),
            docs_dir=str(pages),
            site_dir=str(folder.absolute()),
            nav=navigation(),
            theme={"name": "readthedocs", "highlightjs": False},
            use_directory_urls=False,
            validation=dict.fromkeys(kinds, "warn"),
            strict=True,
        )
        build(config)


if __name__ == "__main__":
    logging.basicConfig()
    write_site(Path(sys.argv[1]))
