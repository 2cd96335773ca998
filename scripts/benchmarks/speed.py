"""SVM prediction and dense SML scoring beside their peers, on one thread."""

import time

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from kernmill.core.expansion import KernelExpansion
from kernmill.core.kernels import Kernel
from kernmill.core.synthetic import sphere
from kernmill.core.threads import use_threads


def compare(title, ours, peer):
    np.testing.assert_allclose(ours(), peer(), rtol=1e-3, atol=1e-3)
    seconds = []
    for work in (ours, peer):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(f"{title}: {seconds[0]:.3f} s against {seconds[1]:.3f} s, {seconds[1] / seconds[0]:.1f}x")


with use_threads(1):
    (X, y), Z = sphere(15_000, 10), sphere(20_000, 10, seed=1)[0]
    svc = SVC(C=1, gamma=1).fit(X, y)
    svm = KernelExpansion(Kernel("rbf", 1), svc.support_vectors_, svc.dual_coef_.T)
    compare("SVM prediction", lambda: svm(Z)[:, 0] + svc.intercept_, lambda: svc.decision_function(Z))
    random = np.random.default_rng(0)
    X, Z = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in random.normal(size=(2, 10_000, 200)))
    Y = 1.0 * (random.random((10_000, 20)) < 0.15)
    sml = KernelExpansion(Kernel("rbf", 8, unit_rows=True), X, sparse.csr_array(Y), ranked=True)
    compare("Dense SML scores", lambda: sml(Z), lambda: rbf_kernel(Z, X, gamma=8) @ Y)
