"""Predicted numbers: their intervals, later rows, and the speed of the exact ε-SVR."""

import os
from unittest import mock

import numpy as np
import pandas as pd
from daal4py import daalinit
from lightgbm import LGBMRegressor
from sklearn import svm
from sklearn.metrics import root_mean_squared_error
from sklearn.preprocessing import scale
from sklearnex.svm import SVR as IntelexSVR
from threadpoolctl import threadpool_limits

from boosting import prepared
from common import table, timed
from kernmill.sklearn import SVR, KernelRegressor
from large import NEEDS_DATA
from suite import tables_in


def is_held(model, Z, truth):
    lower, upper = model.predict_interval(Z, 0.9).T
    return (lower <= truth) & (truth <= upper)


def intervals(data, scratch):
    if not data:
        return NEEDS_DATA
    lines = []
    for name, own in tables_in(data).items():
        if own.is_regression and not own.time_col:
            model, (Z, truth) = KernelRegressor().fit(*own.read("train")), own.read("test")
            held, widths = is_held(model, Z, truth), np.ptp(model.predict_interval(Z, 0.9), axis=1)
            fifths = [part.mean() for part in np.array_split(held[np.argsort(model.predict(Z))], 5)]
            narrow, wide = np.quantile(widths, [0.1, 0.9])
            figures = f"**{held.mean():.1%}**", f"{min(fifths):.1%} to {max(fifths):.1%}", f"{wide / narrow:.1f}×"
            lines.append([name, f"{len(truth):,}", *figures])
    titles = ["Within the 90% interval", "In each fifth of the predictions", "Widths: 9th decile over 1st"]
    return table(["Table", "Test rows", *titles], lines)


def later_rows(data, scratch):
    if not data:
        return NEEDS_DATA
    own = tables_in(data)["bikes-later"]
    (X, y), (Z, truth), lines = own.read("train"), own.read("test"), []
    for name, time_col in {"Kernmill, `--time-col`": own.time_col, "Kernmill, no options": None}.items():
        model = KernelRegressor(time_col=time_col).fit(X, y)
        errors = model.details_["validation"]["rmse"], root_mean_squared_error(truth, model.predict(Z))
        lines.append([name, *(f"{error:.1f}" for error in errors), f"{is_held(model, Z, truth).mean():.1%}"])
    rows, later = prepared(X, Z)
    error = root_mean_squared_error(truth, LGBMRegressor(verbose=-1).fit(rows, y).predict(later))
    lines.append(["LightGBM, defaults", "", f"{error:.1f}", ""])
    return table(["bikes-later", "Validation RMSE", "Test RMSE", "Within the 90% interval"], lines)


def svr(data, scratch):
    if not data:
        return NEEDS_DATA
    daalinit(1)
    lines = []
    with threadpool_limits(1), mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        for name in ("protein", "diamond-price"):
            frame, y = tables_in(data)[name].read("train")
            X, y = scale(pd.get_dummies(frame).to_numpy(float)), scale(y)
            SVR().fit(X[:5000], y[:5000])  # compile
            seconds, ours = timed(lambda X=X, y=y: SVR().fit(X, y))
            cells = []
            for peer in (svm.SVR(cache_size=2000), IntelexSVR(cache_size=2000, n_jobs=1)):
                own = timed(lambda peer=peer, X=X, y=y: peer.fit(X, y))[0]
                np.testing.assert_allclose(ours.predict(X[:1000]), peer.predict(X[:1000]), atol=0.01)
                cells.append(f"{own:.1f} s, **{own / seconds:.1f}×**")
            lines.append([name, f"{len(ours.support_):,}", f"{seconds:.1f} s", *cells])
    return table(["Fit", "Support vectors", "Kernmill", "scikit-learn", "intelex"], lines)
