"""kernmill export."""

from kernmill.cli.run import Run
from kernmill.core.errors import InputError
from kernmill.workflows.exporting import export_libsvm, export_onnx, libsvm_files

_FORMATS = {"libsvm": export_libsvm, "onnx": export_onnx}


def execute(run: Run) -> None:
    job = run.job
    assert job.output is not None  # the command requires it
    if job.to not in _FORMATS:
        raise InputError(f"--to must be {' or '.join(_FORMATS)}, not {job.to!r}.")
    _FORMATS[job.to](run.start([job.model, *libsvm_files(job.output)]), job.model, job.output)
