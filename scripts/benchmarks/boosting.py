"""The boosted peers of the suite, each on one thread. A date becomes its seconds, weekday and hour."""

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


def error_of(predicted, truth, classes):
    """1 − AUC for two classes, the log loss for more, and the RMSE for numbers, which have no `classes`."""
    if classes is None:
        return root_mean_squared_error(truth, predicted)
    if len(classes) == 2:
        return 1 - roc_auc_score(truth == classes[1], predicted[:, 1])
    return log_loss(truth, predicted, labels=classes)


def prepared(X, Z):
    """Both frames, with categories in place of words and numbers in place of dates."""
    both = pd.concat([X, Z], ignore_index=True)
    for name in both.select_dtypes(exclude=["number", "bool"]):
        if both[name].dropna().astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            times = pd.to_datetime(both[name], utc=True, format="ISO8601")
            both[name] = (times - times.min()).dt.total_seconds()
            both[f"{name} weekday"], both[f"{name} hour"] = times.dt.weekday, times.dt.hour
        else:
            both[name] = both[name].fillna("").astype("category")
    both.columns = [f"c{place}" for place in range(both.shape[1])]
    return both[: len(X)], both[len(X) :]


def stopped_lightgbm(X, y, is_regression, threads=1, weights=None, leaves=(31,), **further):
    """The trees are counted on the last fifth of the rows, and then 15% more are fitted on all of them.

    That fifth also chooses among the counts of `leaves`.
    """
    learner = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    settings = {"learning_rate": 0.05, "subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8, "reg_lambda": 1}
    settings |= {"n_jobs": threads, "verbose": -1, "random_state": 0} | further
    cut = len(y) * 4 // 5
    is_known = is_regression | np.isin(y[cut:], y[:cut])
    weights = np.ones(len(y)) if weights is None else weights
    tried = [
        learner(n_estimators=3000, num_leaves=count, **settings).fit(
            X[:cut],
            y[:cut],
            weights[:cut],
            eval_set=[(X[cut:][is_known], y[cut:][is_known])],
            eval_sample_weight=[weights[cut:][is_known]],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        for count in leaves
    ]
    best = min(tried, key=lambda model: min(model.best_score_["valid_0"].values()))
    trees = round(1.15 * best.best_iteration_)
    return learner(n_estimators=trees, num_leaves=best.num_leaves, **settings).fit(X, y, weights)


def default_catboost(X, y, is_regression):
    import catboost

    learner = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    categories = list(X.select_dtypes("category"))
    return learner(thread_count=1, verbose=False, allow_writing_files=False, cat_features=categories).fit(X, y)
