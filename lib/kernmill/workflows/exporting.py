"""Writing a stored model in another program's format."""

from __future__ import annotations

from importlib.util import find_spec

from kernmill.core import progress
from kernmill.core.errors import InputError, assume, warn
from kernmill.export.libsvm import exportable, mapping_text, model_text, range_text
from kernmill.io.storage.base import Location
from kernmill.io.storage.safe_writes import replace_file
from kernmill.workflows.report import listed
from kernmill.workflows.runtime import Runtime, open_model


def libsvm_files(output: str) -> list[str]:
    """The model, svm-scale's ranges, and the mapping of labels."""
    return [output, f"{output}.range", f"{output}.labels.json"]


def export_libsvm(runtime: Runtime, model_path: str, output: str) -> None:
    runtime.refuse_overwriting(inputs=[model_path], outputs=libsvm_files(output))
    stored = open_model(runtime, model_path)
    if not stored.schema.takes_matrices:
        raise InputError(
            "this model encodes a table's categories, dates, texts or gaps, which LIBSVM's format cannot express. "
            "Use --to onnx, score with kernmill.load, or train on numbers alone."
        )
    model = exportable(stored.model)
    text, ranges = model_text(model, stored.schema), range_text(model, stored.schema)
    model_file, range_file, mapping_file = map(runtime.locate, libsvm_files(output))
    scale_first = f"the model expects scaled features. Pass data through 'svm-scale -r {range_file}' first."
    _write_beside(range_file, ranges, scale_first, "takes its features unscaled")
    numbered = f"LIBSVM's labels are integers, so the export numbers them from 0. {mapping_file} maps them back."
    _write_beside(mapping_file, mapping_text(model.vocabulary), numbered, "keeps its own labels")
    replace_file(model_file, text.encode())
    if stored.model.has_probabilities:
        warn("LIBSVM calibrates probabilities another way, so the exported model gives labels only.")


def _write_beside(file: Location, text: str | None, how_to_use: str, why_none: str) -> None:
    if text:
        replace_file(file, text.encode())
        warn(how_to_use)
    elif file.stat():
        file.remove()  # a program that finds it would apply it
        progress.note(f"Removed {file} of an earlier export, since this model {why_none}.")


def export_onnx(runtime: Runtime, model_path: str, output: str, precision: str | None = None) -> None:
    if not find_spec("onnx"):
        raise InputError("--to onnx needs the onnx extra. In a clone of Kernmill, run pip install '.[onnx]'.")
    from kernmill.export.onnx.model import onnx_bytes, too_fine_for_float32

    runtime.refuse_overwriting(inputs=[model_path], outputs=[output])
    stored = open_model(runtime, model_path)
    content = onnx_bytes(stored.model, stored.schema, precision)
    if precision is None and (names := too_fine_for_float32(stored.model, stored.schema)):
        shown = listed(list(map(repr, names)))
        inputs = "the input X is" if stored.schema.takes_matrices else "their inputs are"
        assume(f"float32 is too coarse for the values in {shown}, so {inputs} float64. --precision overrides that.")
    replace_file(runtime.locate(output), content)
    inputs = "the matrix X" if stored.schema.takes_matrices else "one input for each column"
    progress.note(f"Wrote {output}: {len(content) / 2**20:.1f} MiB. It takes {inputs}.")
