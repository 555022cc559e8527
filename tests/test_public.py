"""A program written against a release keeps working. `make generate` never writes these records."""

import ast
import runpy

import pytest
from conftest import ROOT

RELEASES = sorted((ROOT / "tests" / "fixtures").glob("public_v*.txt"))


def parameters(signature):
    """The positional parameters in order, and the default of every parameter, as text."""
    found = ast.parse(f"def f({signature}: pass").body[0].args
    positional = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [*[None] * (len(positional) - len(found.defaults)), *found.defaults]
    every = dict(zip(positional, defaults, strict=True))
    every |= {each.arg: v for each, v in zip(found.kwonlyargs, found.kw_defaults, strict=True)}
    every = {name: value and ast.unparse(value) for name, value in every.items()}
    return positional, every | ({"**": "{}"} if found.kwarg else {})


def entries(lines):
    """By name: the parameters of a function, the options of a command, or None."""
    found = {}
    for line in lines:
        if line.startswith("polars-eval "):
            _, command, *words = line.split()
            found[f"polars-eval {command}"] = [], dict.fromkeys(words, "given or not")
        elif not line.startswith("#"):
            name, _, signature = line.partition("(")
            found[name] = parameters(signature) if signature else None
    return found


def breaks(released, current):
    now = entries(current)
    for name, old in entries(released).items():
        if name not in now or (old is None) != (now[name] is None):
            yield f"{name} is gone"
        elif old is not None:
            (order, defaults), (new_order, new_defaults) = old, now[name]
            if new_order[: len(order)] != order:
                yield f"{name} takes its arguments in another order"
            for parameter, default in defaults.items():
                if parameter not in new_defaults:
                    yield f"{name} lost {parameter}"
                elif default is not None and new_defaults[parameter] != default:
                    yield f"{name} has another default for {parameter}"
            for parameter in new_defaults.keys() - defaults.keys():
                if new_defaults[parameter] is None:
                    yield f"{name} now needs {parameter}"


@pytest.mark.parametrize("record", RELEASES, ids=lambda path: path.name)
def test_nothing_released_has_changed(record):
    current = runpy.run_path(str(ROOT / "scripts/generate.py"))["public_surface"]()
    assert list(breaks(record.read_text().splitlines(), current)) == []


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (["pe.f(a, b=0, *, k=1, new=None)", "pe.C", "polars-eval c --x --y"], []),
        (["pe.f(a, b, *, k=1)", "polars-eval c --x"], ["pe.C is gone"]),
        (["pe.f(a, b)", "pe.C", "polars-eval c"], ["pe.f lost k", "polars-eval c lost --x"]),
        (["pe.f(a, b, *, k=2)", "pe.C", "polars-eval c --x"], ["pe.f has another default for k"]),
        (["pe.f(a, b, *, k=1, new)", "pe.C", "polars-eval c --x"], ["pe.f now needs new"]),
        (
            ["pe.f(b, a, *, k=1)", "pe.C", "polars-eval c --x"],
            ["pe.f takes its arguments in another order"],
        ),
    ],
)
def test_the_record_can_fail(now, said):
    assert list(breaks(["pe.f(a, b, *, k=1)", "pe.C", "polars-eval c --x"], now)) == said
