"""kernmill cv."""

from kernmill.cli.console import print_facts
from kernmill.cli.run import Run
from kernmill.core.errors import InputError
from kernmill.metrics.names import in_figures
from kernmill.workflows.cross_validation import CrossValidation, cross_validate
from kernmill.workflows.gates import enforce, parse_requirements
from kernmill.workflows.sources import Source


def execute(run: Run) -> None:
    job = run.job
    requirements = parse_requirements(job.require)
    if requirements.drift:
        raise InputError("cv measures no drift, since its folds come from one table. Remove that requirement.")
    source = Source(job.data, run.reading)
    runtime = run.start([source.path])
    result = cross_validate(runtime, source, run.settings.request, job.folds, job.split)
    run.report.add(
        metrics=result.means,
        metrics_std=result.deviations,
        folds=[
            {
                **fold.evaluation.metrics(),
                "rows": fold.evaluation.rows,
                "params": fold.params,
                "threshold": fold.threshold,
            }
            for fold in result.folds
        ],
        threshold=result.shared_params.get("threshold"),
        labels=list(result.vocabulary.labels),
        params=result.shared_params,
        split=_described(result),
    )
    print_facts({name: _with_deviation(mean, result.deviations[name]) for name, mean in result.means.items()})
    if pooled := result.pooled:
        run.report.add_labels(pooled)
    enforce(requirements.metrics, [fold.evaluation for fold in result.folds], "target_label" in run.settings.given)


def _described(result: CrossValidation) -> dict[str, object]:
    """Two runs have the same folds if this is the same. Shuffled folds without `stratified` are not these."""
    folding = result.folding
    described: dict[str, object] = {"kind": folding.kind, "seed": folding.seed, "data": result.fingerprint}
    return described | {"stratified": True} if folding.kind in ("shuffled", "groups") else described


def _with_deviation(mean: float | None, deviation: float | None) -> str | None:
    return None if mean is None else f"{in_figures(mean)} ± {in_figures(deviation)}"
