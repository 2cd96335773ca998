"""Fits and predictions in memory, on one thread. Each pair's answers are checked against each other."""

import matplotlib.pyplot as plt
import numpy as np
from daal4py import daalinit
from libsvm import svmutil
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC
from sklearnex.svm import SVC as IntelexSVC
from threadpoolctl import threadpool_limits

from common import DOCS, best_time, load_split, table, timed
from generated import zipf_rows
from kernmill.data.synthetic import sphere
from kernmill.sklearn import KernelSVC, SMLClassifier

TEST_ROWS = 20_000


def svm_sets(data):
    """Name → (X, y, Z, Z's labels), C, gamma. Dense, which is what the peers are fastest on."""
    sets = {"sphere 100,000 × 10": ((*sphere(100_000, 10), *sphere(100_000, 10, seed=1)), 1, 1)}
    for name, C, gamma in (("ijcnn1", 10, 0.3), ("a9a", 1, 0.05), ("mnist", 10, 0.02)) if data else ():
        X, y, Z, truth = load_split(data, name)
        if name == "mnist":
            X, y, Z, truth = X / 255, np.where(y == 8, 1, -1), Z / 255, np.where(truth == 8, 1, -1)
        sets[name] = (X.toarray(), y, Z.toarray(), truth), C, gamma
    return sets


def race(estimator, X, y, Z):
    fit = best_time(lambda: estimator.fit(X, y))[0]
    return fit, *best_time(lambda: estimator.decision_function(Z))


def race_libsvm(C, gamma, X, y, Z):
    problem, Z = svmutil.svm_problem(y, sparse.csr_matrix(X)), sparse.csr_matrix(Z)
    fit, model = timed(lambda: svmutil.svm_train(problem, f"-q -m 2000 -c {C} -g {gamma}"))
    predict, result = timed(lambda: svmutil.svm_predict([], Z, model, "-q"))
    return fit, predict, np.ravel(result[2]) * model.get_labels()[0]


def svm(data, scratch):
    daalinit(1)
    rows, bars = [], []
    with threadpool_limits(1):
        for name, ((X, y, Z, truth), C, gamma) in svm_sets(data).items():
            options, model, some = {"C": C, "gamma": gamma}, KernelSVC(C=C, gamma=gamma, threads=1), Z[:TEST_ROWS]
            model.fit(X[:9000], y[:9000]).predict(Z[:9])  # compile
            fit, predict, scores = race(model, X, y, some)
            peers = {} if name == "mnist" else {"scikit-learn": race(SVC(cache_size=2000, **options), X, y, some)}
            peers["intelex"] = race(IntelexSVC(cache_size=2000, **options), X, y, some)
            if name == "ijcnn1":
                peers["libsvm-official"] = race_libsvm(C, gamma, X, y, some)
            right = f"{100 * model.score(Z, truth):.2f}% right"
            rows.append([name, "Kernmill", f"{fit:.2f} s", "", f"{predict:.3f} s", "", right])
            for peer, (own_fit, own_predict, own_scores) in peers.items():
                same = np.mean((own_scores > 0) == (scores > 0))
                assert same > 0.999, (name, peer, same)
                ratios = f"**{own_fit / fit:.1f}×**", f"{own_predict:.2f} s", f"**{own_predict / predict:.1f}×**"
                rows.append(["", peer, f"{own_fit:.1f} s", *ratios, f"{100 * same:.2f}% the same"])
                bars.append((f"{name}, against {peer}", own_fit / fit, own_predict / predict))
    figure, axes = plt.subplots(1, 2, figsize=(10, 0.8 + 0.35 * len(bars)), sharey=True, layout="constrained")
    names, *columns = zip(*bars[::-1], strict=True)
    for plot, ratios, title in zip(axes, columns, ("Exact fit", "Prediction"), strict=True):
        plot.bar_label(plot.barh(names, ratios), fmt=" %.1f×")
        plot.set(title=f"{title}: times faster, on one thread", xlim=(0, 1.2 * max(ratios)))
        plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/speed.png", dpi=90)
    return table(["Data", "Program", "Fit", "Ratio", "Predict", "Ratio", "Test labels"], rows)


def sml(data, scratch, size=10_000):
    random, rows = np.random.default_rng(0), []
    Y = (random.random((size, 20)) < 0.15).astype(float)
    sets = {f"dense, {width} features": random.normal(size=(2, size, width)) for width in (100, 300)}
    sets["sparse, 100 words of 50,000 by Zipf's law"] = [zipf_rows(random, size) for _ in range(2)]
    with threadpool_limits(1):
        square = random.random((3000, 3000), np.float32)
        peak = 2 * 3000**3 / best_time(lambda: square @ square)[0]
        for name, pair in sets.items():
            X, Z = map(normalize, pair)
            model = SMLClassifier(method="sml", gamma=8, threads=1).fit(X, Y)
            ours, scores = best_time(lambda model=model, Z=Z: model.decision_function(Z))
            naive, expected = best_time(lambda X=X, Z=Z: rbf_kernel(Z, X, gamma=8) @ Y)
            np.testing.assert_allclose(scores, expected, rtol=1e-3)
            share = "" if sparse.issparse(X) else f"{2 * size**2 * X.shape[1] / ours / peak:.0%}"
            rows.append([name, f"{ours:.2f} s", f"{naive:.2f} s", f"**{naive / ours:.1f}×**", share])
    return table(["Rows", "Kernmill", "Naive", "Ratio", f"Share of sgemm's {peak / 1e9:.0f} GFLOP/s"], rows)


def alternatives(data, scratch):
    sets, columns = svm_sets(data), []
    with threadpool_limits(1):
        for (X, y, Z, truth), C, gamma in sets.values():
            some = np.random.default_rng(0).choice(len(y), 5000, replace=False)
            nystroem = Nystroem(gamma=gamma, n_components=1000, random_state=0)
            methods = {
                "`svm`": KernelSVC(C=C, gamma=gamma, threads=1),
                "`ss-kmdr`": KernelSVC(method="ss-kmdr", C=C, gamma=gamma, threads=1),
                "SVC on 5,000 rows": SVC(C=C, gamma=gamma),
                "Nyström 1,000 and a linear SVM": make_pipeline(nystroem, LinearSVC(C=C, tol=1e-2)),
                "Gradient boosting, defaults": HistGradientBoostingClassifier(random_state=0),
            }
            for name in ("`svm`", "`ss-kmdr`"):  # compile
                methods[name].fit(X[:9000], y[:9000])
            columns.append([])
            for estimator in methods.values():
                fitted = (X[some], y[some]) if isinstance(estimator, SVC) else (X, y)
                seconds, accuracy = timed(
                    lambda own=estimator, fitted=fitted, test=(Z, truth): own.fit(*fitted).score(*test)
                )
                columns[-1].append(f"{seconds:.1f} s, {100 * accuracy:.2f}")
    return table(["Fit and prediction, accuracy", *sets], zip(methods, *columns, strict=True))
