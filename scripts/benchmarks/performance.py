"""Runs the sections of docs/performance.md: all of them, or those named."""

import argparse
import compileall
import tempfile
import warnings
from pathlib import Path

import amounts
import commands
import cores
import decisions
import growth
import jobs
import large
import large_tables
import later
import learned
import nights
import quantities
import shapes
import spark_cores
import speed
import suite
import tables
from common import DOCS, ROOT, processor, publish, software

SECTIONS = {
    "cores": cores.gains,
    "all-cores": cores.beside_peers,
    "commands": commands.every_command,
    "spark-jobs": spark_cores.jobs,
    "spark-cores": spark_cores.gains,
    "covtype": large.covtype,
    "exact-covtype": large.exact_covtype,
    "noisy": large.noisy,
    "large-tables": large_tables.against_rows,
    "boards": large_tables.boards,
    "ids-on-spark": large_tables.ids_on_spark,
    "suite-classes": suite.classes,
    "suite-numbers": suite.numbers,
    "intervals": quantities.intervals,
    "later-numbers": quantities.later_rows,
    "amounts": amounts.deviances,
    "quantiles": amounts.quantiles,
    "monotone": amounts.monotone,
    "reasons": amounts.reasons,
    "svr": quantities.svr,
    "later-rows": later.later_rows,
    "later-seeds": later.seeds,
    "later-suite": later.suite,
    "start-from": nights.starts,
    "thirty-nights": nights.thirty,
    "seconds": later.seconds,
    "sure-labels": learned.sure_labels,
    "learned-kernel": learned.kernel_loop,
    "tagged-text": tables.tagged_text,
    "table-growth": tables.growth,
    "choices": tables.choices,
    "probabilities": decisions.probabilities,
    "floors": decisions.floors,
    "tags": decisions.tags,
    "probe": large.probe,
    "svm": speed.svm,
    "sml": speed.sml,
    "alternatives": speed.alternatives,
    "linear": shapes.linear,
    "classes": shapes.classes,
    "labels": shapes.labels,
    "files": shapes.files,
    "one-row": shapes.one_row,
    "wide": shapes.wide,
    "first-run": shapes.first_run,
    "streaming": shapes.streaming,
    "stopping": shapes.stopping,
    "reading": jobs.reading,
    "command": jobs.command,
    "mllib": jobs.mllib,
    "growth": growth.rows,
    "large-growth": growth.large_methods,
    "gp-growth": growth.learned_kernel,
    "parallel": growth.parallel,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--data", help="the folder of public data sets; without it, only generated data is used")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    compileall.compile_dir(ROOT / "lib", quiet=1)  # as installing does, and did for the peers
    publish(
        DOCS / "performance.md", "machine", software("scikit-learn-intelex", "libsvm-official", "lightgbm", "pyspark")
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sections or SECTIONS:
            figures = SECTIONS[name](arguments.data, Path(scratch))
            publish(DOCS / "performance.md", name, f"{figures}\n\n<small>Measured on {processor()}.</small>")


if __name__ == "__main__":  # the suite's workers import this file
    main()
