"""Builds the API reference from the docstrings: python scripts/reference.py FOLDER"""

import sys
import warnings
from pathlib import Path

import pdoc
from generate import ACCESSOR_IMPORTS, IMPORTS

import polars_eval as pe
from polars_eval.api import accessors, plots, summary

# Users reach these through `.eval` and `.plot`, so the package itself does not name them.
for owner in (accessors.FrameEval, accessors.ExprEval, plots.FramePlot, summary.SummaryPlot):
    setattr(pe, owner.__name__, owner)
    pe.__all__.append(owner.__name__)

for name in pe._ON_FIRST_USE:
    setattr(pe, name, getattr(pe, name))

# The methods that are made at run time have annotations as text, which pdoc looks up here.
exec(IMPORTS + ACCESSOR_IMPORTS, vars(pe))

warnings.simplefilter("error", UserWarning)
pdoc.render.configure(show_source=False, search=False)
pdoc.pdoc("polars_eval", output_directory=Path(sys.argv[1]))
