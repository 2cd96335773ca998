"""What a fit gains from more cores: by the clock on this machine's two, and by `schedule` on more."""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

import numpy as np
from sklearn.preprocessing import MinMaxScaler

import schedule
from boosting import prepared, stopped_lightgbm
from common import DOCS, best_time, load_split, table, timed
from kernmill.data.synthetic import sphere
from kernmill.sklearn import KernelClassifier, KernelRegressor, KernelSVC
from large import NEEDS_DATA, load_covtype
from suite import tables_in

CORES = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Case:
    estimator: type
    X: object
    y: object
    options: dict = field(default_factory=dict)

    def fit(self, threads):
        return self.estimator(threads=threads, **self.options).fit(self.X, self.y)

    def warm_up(self):
        """So that no fit is charged for imports, or for loading compiled code."""
        warnings.simplefilter("ignore")
        step = 1 if len(self.y) <= 100_000 else len(self.y) // 50_000
        Case(self.estimator, self.X[::step], self.y[::step], self.options).fit(2)


def cases(data):
    tables, found = tables_in(data), {}
    for name in ("telescope", "protein", "flights"):
        estimator = KernelRegressor if tables[name].is_regression else KernelClassifier
        found[f"{name}, no options"] = Case(estimator, *tables[name].read("train"))
    (X, y, _, _), (rows, labels, _, _) = load_covtype(data), load_split(data, "ijcnn1")
    return found | {
        "covtype, no options": Case(KernelClassifier, X, y == 2),
        "Exact SVM: ijcnn1": Case(KernelSVC, rows.toarray(), labels, {"C": 10, "gamma": 0.3}),
        "Exact SVM: sphere": Case(KernelSVC, *sphere(100_000, 10), {"C": 1, "gamma": 1}),
        "Exact SVM: covtype": Case(KernelSVC, MinMaxScaler().fit_transform(X), y == 2, {"C": 32, "gamma": 32}),
    }


def _by_the_clock(case, threads):
    """The seconds, the process's peak MiB, and some of the model's scores."""
    case.warm_up()
    with mock.patch("kernmill.core.threads._usable_cores", lambda: threads):  # or no more would start than there are
        seconds, model = best_time(partial(case.fit, threads))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, peak, getattr(model, "decision_function", model.predict)(case.X[:1000])


def _in_turns(case, rounds=3):
    """Of each round: the seconds on one thread and on two, and the processor's time on two over that on one.

    A shared machine's speed drifts by tens of percent, so they take turns.
    """

    def times(threads):
        started, worked = time.perf_counter(), time.process_time()
        seconds = best_time(partial(case.fit, threads))[0]
        return seconds, seconds * (time.process_time() - worked) / (time.perf_counter() - started)

    case.warm_up()
    pairs = ((times(1), times(2)) for _ in range(rounds))
    return [(one[0], two[0], two[1] / one[1]) for one, two in pairs]


def _estimated_gains(case, inflation):
    case.warm_up()
    stretches = schedule.recorded(case.fit)[0]
    seconds = [schedule.estimate(stretches, cores, inflation)[0] for cores in CORES]
    return {cores: seconds[0] / own for cores, own in zip(CORES, seconds, strict=True)}


def _in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def _plot(results):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 4.4), layout="constrained")
    axes.plot(CORES[:5], CORES[:5], color="grey", linewidth=0.5)
    for name, (measured, estimated) in results.items():
        (line,) = axes.plot(CORES, list(estimated.values()), "--", label=name)
        axes.plot([1, 2], [1, measured], "o-", color=line.get_color(), markersize=4)
    axes.set(xscale="log", yscale="log", xlabel="Cores", ylabel="Time on one thread, over time on these")
    axes.set_xticks(CORES, map(str, CORES), minor=False)
    axes.set_yticks(CORES[:5], map(str, CORES[:5]), minor=False)
    axes.minorticks_off()
    axes.set_title("Dots are measured. Dashed lines are estimates.", fontsize=10)
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(DOCS / "images/cores.png", dpi=100)


def gains(data, scratch):
    if not data:
        return NEEDS_DATA
    lines, results = [], {}
    for name, case in cases(data).items():
        seconds, peaks, scores = zip(
            *(_in_new_process(_by_the_clock, case, count) for count in (1, 2, 16)), strict=True
        )
        assert all(np.array_equal(scores[0], other) for other in scores), name
        on_one, on_two, inflation = np.median(_in_new_process(_in_turns, case), axis=0)
        results[name] = gain, estimated = on_one / on_two, _in_new_process(_estimated_gains, case, inflation)
        by_clock = f"{on_one:.3g} s", f"{on_two:.3g} s", f"**{gain:.2f}**", f"{inflation:.2f}×"
        of_sixteen = f"{seconds[2] / seconds[1]:.2f}×", f"{max(peaks[2] - peaks[0], 0) / 15:.0f} MiB"
        lines.append([name, *by_clock, f"{estimated[2]:.2f}", f"**{estimated[16]:.1f}**", *of_sixteen])
        print(lines[-1], flush=True)
    _plot(results)
    header = [
        "Fit",
        "One thread",
        "Two",
        "Gain",
        "Work inflation",
        "Estimate for 2",
        "Estimate for 16",
        "16 forced threads, over 2",
    ]
    return table([*header, "Each further thread"], lines)


def beside_peers(data, scratch):
    """Every program has all the cores."""
    if not data:
        return NEEDS_DATA
    from lightgbm import LGBMClassifier
    from sklearnex.svm import SVC

    def stopped(case):
        X = prepared(case.X, case.X[:1])[0]
        return partial(stopped_lightgbm, X, case.y, case.estimator is KernelRegressor, threads=-1)

    def large(case):
        return partial(LGBMClassifier(n_estimators=500, num_leaves=255, verbose=-1).fit, case.X, case.y)

    def intelex(case):
        return partial(SVC(cache_size=2000, n_jobs=-1, **case.options).fit, case.X, case.y)

    peers = dict.fromkeys(("telescope, no options", "protein, no options"), ("LightGBM, stopped early", stopped))
    peers["covtype, no options"] = "LightGBM, 500 trees of 255 leaves", large
    peers |= dict.fromkeys(("Exact SVM: ijcnn1", "Exact SVM: sphere"), ("intelex", intelex))
    lines, found = [], cases(data)
    for name, (peer, fit_of) in peers.items():
        found[name].warm_up()
        ours, theirs = best_time(partial(found[name].fit, None))[0], timed(fit_of(found[name]))[0]
        lines.append([name, f"{ours:.3g} s", f"{peer}, {theirs:.3g} s", f"**{ours / theirs:.2g}×**"])
    return table(["On all the cores", "Kernmill", "Peer", "Ratio of times"], lines)
