import gc
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from polars_eval.api.accessors import ExprEval
from polars_eval.api.methods import FrameEval
from polars_eval.metrics.catalog import USERS

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT.parent / "shared" / "reference"
needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="the reference data, ../shared/reference, is absent"
)


def pytest_configure(config):
    # `ENGINE=in-memory make test` runs every lazy query on the other engine.
    if engine := os.environ.get("ENGINE"):
        pl.Config.set_engine_affinity(engine)


def pytest_collection_finish():
    # Each full collection of garbage would otherwise walk every test and every peer library.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _forget_defined_metrics():
    before = {owner: dict(vars(owner)) for owner in (FrameEval, ExprEval)}
    yield
    for name in USERS:
        for owner, members in before.items():
            if name in members:
                setattr(owner, name, members[name])
            else:
                delattr(owner, name)
    USERS.clear()


def reference_data(name):
    return pl.read_csv(REFERENCE / "data" / f"{name}.csv", infer_schema_length=None)


def binary(n=400, seed=0, shift=1.2, rate=0.3, digits=None):
    """Labels, and probabilities that rank them with an AUC of about Φ(shift / √2)."""
    rng = np.random.default_rng(seed)
    actual = (rng.random(n) < rate).astype(int)
    score = 1 / (1 + np.exp(1 - rng.normal(size=n) - shift * actual))
    return pl.DataFrame(
        {
            "actual": actual,
            "score": score if digits is None else score.round(digits).clip(0.01, 0.99),
            "w": rng.integers(1, 25, n) / 8,
            "g": rng.integers(0, 3, n),
        }
    )


@pytest.fixture
def counting_source():
    """Makes a lazy frame that records each time it is read."""

    def make(frame):
        from polars.io.plugins import register_io_source

        reads = []

        def read(with_columns, predicate, n_rows, batch_size):
            reads.append(1)
            rows = frame if n_rows is None else frame.head(n_rows)
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows if with_columns is None else rows.select(with_columns)

        return register_io_source(read, schema=frame.schema), reads

    return make


def example(name):
    return pl.read_csv(ROOT / "examples" / "data" / f"{name}.csv")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in an empty folder."""
    from click.testing import CliRunner

    from polars_eval.cli import main

    monkeypatch.chdir(tmp_path)
    return lambda *words, **more: CliRunner().invoke(main, [str(word) for word in words], **more)


@pytest.fixture(scope="module")
def browse():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(path):
            page, faults = browser.new_page(), []
            page.on(
                "console", lambda message: message.type == "error" and faults.append(message.text)
            )
            page.on("pageerror", lambda error: faults.append(error))
            page.on(
                "request",
                lambda request: (
                    request.url.startswith(("file:", "data:")) or faults.append(request.url)
                ),
            )
            page.goto(path.absolute().as_uri())
            for chart in page.locator(".chart").all():
                chart.locator("svg .role-mark > *").first.wait_for(state="attached")
            return page, faults

        yield open_page


def cosine_p_value(values, terms):
    """The equal-weighted cosine test that a series has a mean of 0, from its definition."""
    from scipy import stats

    times = (np.arange(len(values)) + 0.5) / len(values)
    waves = np.sqrt(2 / len(values)) * np.cos(np.pi * np.arange(1, terms + 1)[:, None] * times)
    variance = np.mean((waves @ values) ** 2) / len(values)
    return 2 * stats.t.sf(abs(np.mean(values)) / np.sqrt(variance), terms)
