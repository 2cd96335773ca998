"""kernmill export."""

from kernmill.cli.run import Run
from kernmill.core.errors import InputError
from kernmill.workflows.exporting import export_libsvm, export_onnx, libsvm_files


def execute(run: Run) -> None:
    job = run.job
    assert job.output is not None  # the command requires it
    if job.to not in ("libsvm", "onnx"):
        raise InputError(f"--to must be libsvm or onnx, not {job.to!r}.")
    if job.precision and job.to != "onnx":
        raise InputError("--precision is for --to onnx. Leave it out.")
    runtime = run.start([job.model, *libsvm_files(job.output)])
    if job.to == "onnx":
        export_onnx(runtime, job.model, job.output, job.precision)
    else:
        export_libsvm(runtime, job.model, job.output)
