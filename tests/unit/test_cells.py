import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

from kernmill.cells.fit import SvmSolver
from kernmill.core.errors import KernmillWarning
from kernmill.data.matrix import to_dense
from kernmill.data.synthetic import checkerboard, sphere, waves
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.task import Sizes, Task
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from support import blocks_of


def fitted(X, y, parts=3, weights=None, **options):
    task = Task(sizes=Sizes(cells_per_region=4))
    return fit_model(blocks_of(X, y, parts, weights), Request(method="cells", **options), task)


@pytest.fixture
def rows_of_cells(monkeypatch):
    """The rows that each cell is trained on, and how many of them are its own."""
    seen, train_cell = [], SvmSolver._fit_cell

    def recording(self, rows, inside, halo):
        seen.append((rows.take(np.append(inside, halo)), len(inside)))
        return train_cell(self, rows, inside, halo)

    monkeypatch.setattr(SvmSolver, "_fit_cell", recording)
    return seen


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
def test_each_cell_is_svc_on_its_own_rows_and_halo(rows_of_cells, store, classes):
    X, y = sphere(2400, 3, noise=0.1)
    y = 1 * (y > 0) + (classes > 2) * (np.sin(9 * X[:, 0]) > 0)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = fitted(store(X), y, weights=weights, C=3, gamma=2, cell_size=150, tol=1e-5)
    assert len(model.cells.index) > 2 and 10 < model.details["cells"] == len(rows_of_cells) < 26
    own_rows = np.concatenate([to_dense(rows.X)[:own] for rows, own in rows_of_cells])
    assert sorted(map(tuple, own_rows)) == sorted(map(tuple, X))  # every row is in exactly one cell
    compared = 0
    for rows, own in rows_of_cells:
        assert len(rows) >= 1.5 * own
        if len(set(rows.classes)) == classes:
            svc = SVC(C=3, gamma=2, tol=1e-5).fit(to_dense(rows.X), rows.classes, sample_weight=rows.weights)
            Z = to_dense(rows.X)[:own]
            np.testing.assert_allclose(model.scorer()(store(Z)).scores, svc.decision_function(Z), atol=5e-3)
            compared += 1
    assert compared > 8


def test_halos_reach_across_the_borders_of_regions(rows_of_cells):
    model = fitted(*checkerboard(3000, 4), C=10, gamma=50, cell_size=100)
    crossing = [len(set(model.cells.index.cell_of(rows.X))) > 1 for rows, _ in rows_of_cells]
    assert np.mean(crossing) > 0.5


def test_one_seed_gives_one_model_on_any_partitioning():
    X, y = sphere(3000, 3)
    first, *others = (fitted(X, y, parts, cell_size=150) for parts in (1, 4, 11))
    for other in others:
        assert (other.params, other.details) == (first.params, first.details)
        np.testing.assert_allclose(other.scorer()(X).scores, first.scorer()(X).scores, atol=1e-6)
    assert fitted(X, y, cell_size=150, seed=1).details != first.details


@pytest.mark.parametrize("options", [{"C": 10, "gamma": 1}, {}, {"probability": True}], ids=str)
def test_copies_one_class_cells_and_a_class_of_three_rows(options):
    X, y = make_blobs([1500, 1500, 3], centers=[[-20, 0], [20, 0], [20, 9]], cluster_std=[1, 1, 0.1], random_state=0)
    X, y = np.vstack([X, np.full((20_000, 2), 40.0)]), np.append(y, np.zeros(20_000, int))
    model = fitted(X, y, cell_size=100, **options)
    assert model.scorer()(X).chosen.tolist() == y.tolist()
    cells = [region.cell(number) for region in model.cells.regions.collect() for number in range(len(region.index))]
    assert sum(cell.rule is None for cell in cells) > 10 and len(cells) < 60


def test_nothing_but_copies_of_one_row():
    model = fitted(np.ones((5000, 3)), np.arange(5000) % 4 == 0, cell_size=50)
    assert model.details["cells"] == 1 and model.scorer()(np.ones((1, 3))).chosen.tolist() == [0]


def test_wide_sparse_rows_are_split_with_no_need_for_the_cap(rows_of_cells):
    X = sparse.random_array((4000, 100_000), density=2e-4, format="lil", random_state=np.random.default_rng(0))
    y = np.arange(4000) % 2
    X[np.arange(4000), 7 + y] = 3
    model = fitted(sparse.csr_array(X), y, C=1, gamma=0.05, cell_size=200)
    assert max(own for _, own in rows_of_cells) < 10 * 200 and (model.scorer()(sparse.csr_array(X)).chosen == y).all()


def test_a_cell_that_cannot_be_split_is_capped_with_a_warning():
    """The cell index looks at the 4,096 commonest columns, which are all constant here."""
    X, y = sphere(1000, 2)
    with pytest.warns(KernmillWarning, match="leaves out 800 rows"):
        fitted(np.column_stack([np.ones((1000, 4096)), X]), y, C=1, gamma=1, cell_size=20)


@pytest.mark.parametrize("class_weight", [None, {1: 3}])
def test_probabilities_are_frequencies(class_weight):
    (X, y, _), (Z, truth, _) = waves(12_000, 3), waves(10_000, 3, seed=1)
    chances = fitted(X, y, C=1, gamma=0.3, probability=True, class_weight=class_weight).scorer()(Z).probabilities
    assert chances[:, 1].mean() == pytest.approx(truth.mean(), abs=0.04)
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(axis=1) == truth), abs=0.04)


@pytest.mark.parametrize("task_bytes", [3000, 30], ids=["copies of regions", "a shuffle in two stages"])
def test_rows_sent_to_the_model_get_the_same_predictions(task_bytes):
    X, y = make_blobs(3000, centers=3, cluster_std=4, random_state=0)
    model = fitted(X, y, 5, C=1, gamma=0.1, cell_size=100, probability=True)

    wave = model.cells.values_in_place(blocks_of(X, y, 7), model.space.apply, 1000, task_bytes)
    blocks, parts = zip(*wave.collect(), strict=True)
    assert np.concatenate([block.rows for block in blocks]).tolist() == list(range(3000))
    routed, direct = model.link.predictions(np.concatenate(parts), model.target), model.scorer()(X)
    np.testing.assert_allclose(routed.scores, direct.scores, atol=1e-4)
    np.testing.assert_allclose(routed.probabilities, direct.probabilities, atol=1e-4)


@pytest.mark.parametrize("cells", [20, 1500])
def test_the_index_finds_the_nearest_centres(cells):
    X = 1e6 + np.random.default_rng(0).normal(size=(30_000, 3))
    index = CellIndex.build(X, cells, seed=0)
    assert 0.7 * cells < len(index) < 1.4 * cells and (len(index.branch_starts) > 2) == (cells > 512)
    expected = np.argsort(cdist(X[:2000], index.centres), axis=1)[:, :3]
    assert np.mean(index.nearest(X[:2000], 3).cells == expected) > (0.99 if cells > 512 else 0.9999)
