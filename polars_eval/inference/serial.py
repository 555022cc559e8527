"""The covariance of sums over time, where errors up to `horizon` - 1 steps apart are correlated."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from polars_eval.inference.paired import pair_variances
from polars_eval.inference.units import Array


class LongRun(NamedTuple):
    #: Never indefinite.
    covariance: Array
    #: The one to test by.
    tested: Array
    freedom: float


def _lagged(series: Array, horizon: int) -> LongRun:
    """With the small-sample correction of Harvey, Leybourne and Newbold (1997)."""
    length = series.shape[1]
    plain, tapered = series @ series.T, series @ series.T
    for lag in range(1, horizon):
        lagged = series[:, lag:] @ series[:, :-lag].T
        plain += lagged + lagged.T
        tapered += (lagged + lagged.T) * (1 - lag / horizon)
    factor = length**2 / ((length - horizon) * (length - horizon + 1))
    return LongRun(tapered * factor, plain * factor, length - 1)


def _cosines(series: Array, horizon: int) -> LongRun:
    """The equal-weighted cosine estimate (Lazarus, Lewis, Stock and Watson 2018).

    It reads the cycles that are over twice as long as the horizon. Errors that overlap fully show
    less of their variance in those than in their sum, and that share is allowed for.
    """
    length = series.shape[1]
    terms = max(length // horizon, 1)
    projections = scipy.fft.dct(series, norm="ortho")[:, 1 : terms + 1]
    cycles = np.arange(1, terms + 1) / (2 * length)
    shown = np.mean((np.sinc(cycles * horizon) / np.sinc(cycles)) ** 2)
    covariance = projections @ projections.T * length / terms / shown
    return LongRun(covariance, covariance, terms)


def long_run(series: Array, horizon: int) -> LongRun:
    """Of centred series, a row for each.

    Diebold and Mariano's sum of lags keeps its level only on a series far longer than the horizon.
    """
    if horizon == 1 or series.shape[1] >= 8 * max(horizon, 3) ** 2:
        found = _lagged(series, horizon)
        least = -1e-12 * np.diag(found.covariance).max()
        if min(pair_variances(found.tested).min(), np.diag(found.tested).min()) >= least:
            return found
    return _cosines(series, horizon)
