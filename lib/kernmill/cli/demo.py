"""kernmill demo: both learners on local-mode Spark, shown as the commands that a user would type."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import dump_svmlight_file, load_digits, make_moons

from kernmill.cli.entry import main
from kernmill.cli.options import Settings
from kernmill.cli.run import Run
from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import as_matrix
from kernmill.data.synthetic import sphere
from kernmill.learner.task import CLASSES
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request

_UNTUNED = ("--C", "1", "--gamma", "1")
_EXAMPLES = {  # the data, the method and further flags
    "Two noisy spheres: the mean of 50 small SVMs": ("sphere", "kmdr", *_UNTUNED),
    "The same, with smart sampling": ("sphere", "ss-kmdr", *_UNTUNED),
    "The same, repeated to the exact optimum": ("sphere", "svm", *_UNTUNED),
    "Handwritten digits, ten classes, nothing set by hand": ("digits", "svm"),
    "The digits' label sets (0 even, 1 prime, 2 above four): SML": ("digit-sets", "sml"),
    "The same, with learned row weights": ("digit-sets", "sml-ridge"),
}
_EXACT = "The exact SVM, dashed in all three"
_PANELS: dict[str, dict[str, Any]] = {
    "KMDR: 50 samples of 100 rows": {"method": "kmdr", "sample_size": 100},
    "Smart sampling: 2,000 candidates": {"method": "ss-kmdr", "sample_size": 100, "smart_size": 2000},
    _EXACT: {"method": "svm"},
}


def run_demo(run: Run, settings: Settings) -> None:
    folder, master = Path(settings.job.output or "demo-output"), settings.options.master or "local[2]"
    _write_data(folder)
    engine = run.start_engine(settings.replaced(master=master), [])  # the examples share this session
    print(f"Starting {engine.name} on {master}")
    for title, (name, method, *flags) in _EXAMPLES.items():
        data, model = f"{folder}/{name}", f"{folder}/{name}-{method}"
        inputs = [f"{data}-train.svm", "--test", f"{data}-test.svm"]
        outputs = ["--model", model, "--report", f"{model}.json", "--report", f"{model}.html"]
        arguments = ["train", *inputs, "--method", method, *flags, *outputs, "--master", master, "--quiet"]
        print(f"\n{title}\n$ kernmill {shlex.join(arguments)}", flush=True)
        if main(arguments):
            raise RuntimeError("a step of the demo failed")
    _draw_boundaries(folder / "boundaries.png")
    print(f"\nThe data, models, reports (open {folder}/sphere-svm.html) and boundaries.png are in {folder}")


def _write_data(folder: Path) -> None:
    """The digits are those of Alpaydin and Kaynak, as scikit-learn ships them, so nothing is downloaded."""
    marker = folder / ".kernmill-demo"
    if folder.exists() and any(folder.iterdir()) and not marker.exists():
        raise InputError(f"{folder} holds files that the demo did not write. Choose another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    digits, digit = load_digits(return_X_y=True)
    properties = np.stack([digit % 2 == 0, np.isin(digit, [2, 3, 5, 7]), digit > 4], axis=1).astype(int)
    _write_split(folder, "digits", digits, digit, training_rows=1300)
    _write_split(folder, "digit-sets", digits, properties, training_rows=1300)
    _write_split(folder, "sphere", *sphere(40_000, 10), training_rows=30_000)


def _write_split(folder: Path, name: str, X: Array, y: Array, training_rows: int) -> None:
    for part, rows in (("train", slice(training_rows)), ("test", slice(training_rows, None))):
        dump_svmlight_file(X[rows], y[rows], f"{folder}/{name}-{part}.svm", zero_based=False, multilabel=y.ndim == 2)


def _draw_boundaries(path: Path, grid_side: int = 300, points_shown: int = 3000) -> None:
    """Those of the three SVM methods, on two half-moons."""
    X, y = make_moons(20_000, noise=0.25, random_state=0)
    moons = Block(np.arange(len(X)), as_matrix(X), Labels((0, 1), y.astype(np.int32)))
    across, up = np.linspace(-1.7, 2.7, grid_side), np.linspace(-1.3, 1.8, grid_side)
    grid = as_matrix(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2))
    surfaces = {}
    with progress.listening(progress.Listener()):
        for title, options in _PANELS.items():
            model = fit_model(LocalPartitions([moons]), Request(C=1, gamma=2, **options), CLASSES)
            surfaces[title] = model.scorer()(grid).scores.reshape(grid_side, grid_side)

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    points, colours = X[:points_shown], np.where(y[:points_shown], "#e08214", "#4393c3")
    for plot, title in zip(figure.subplots(1, len(surfaces)), surfaces, strict=True):
        plot.scatter(points[:, 0], points[:, 1], c=colours, s=3, alpha=0.5)
        plot.contour(across, up, surfaces[title], [0], colors="#b2182b", linewidths=2)
        plot.contour(across, up, surfaces[_EXACT], [0], colors="black", linewidths=1, linestyles="dashed")
        plot.set(title=title, xticks=[], yticks=[], xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))
    figure.savefig(path, dpi=90)
