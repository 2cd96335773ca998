"""An SVM as LIBSVM's model file, and its scaling as svm-scale's range file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Csr, to_csr
from kernmill.data.scaling import Scaling
from kernmill.data.schema import Schema
from kernmill.kernels.base import Kernel
from kernmill.learner.model import Model
from kernmill.learner.terms import Constant, KernelSum, Logits
from kernmill.stages.model import SumModel
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule
from kernmill.svm.voting import Calibration, PairDecisions, Votes

_RANGES_UP_TO = 1 << 20


def _line(name: str, values: Iterable[Any]) -> str:
    return " ".join([name, *map(repr, values)])


def own_numbers(vocabulary: Vocabulary) -> list[int] | None:
    """The labels as LIBSVM's, which are 32-bit integers; None unless each is a different one. 01 is a 1."""
    numbers = [int(label) for label in vocabulary.labels if isinstance(label, int) or label.isdecimal()]
    return numbers if len(set(numbers)) == len(vocabulary) and max(map(abs, numbers)) < 2**31 else None


def mapping_text(vocabulary: Vocabulary) -> str | None:
    """JSON from LIBSVM's label to the user's, where the labels go by their positions."""
    if not vocabulary or own_numbers(vocabulary):
        return None
    return json.dumps(dict(enumerate(vocabulary.labels)), ensure_ascii=False, indent=2) + "\n"


def exportable(model: Model) -> SumModel:
    """An SVR, or an SVM that decides at 0, as LIBSVM does."""
    if not isinstance(model, SumModel) or model.kind not in ("svm", "svr", "logistic"):
        raise InputError(
            f"LIBSVM's format holds single SVMs only, and this model is {model.params['method']}. "
            "Use --to onnx, or train with --method svm."
        )
    if model.kind == "svr":
        return model
    if isinstance(model.link, Votes):
        rule, calibration = _rule_of(model), model.link.calibration
    else:
        rule, link = _rule_of_logits(model), cast(Logits, model.link)
        calibration = Calibration([link.slope] * 2, (-np.log(link.class_weights)).tolist())
    if (threshold := model.decision.threshold) is not None:
        if calibration is None:
            boundary = threshold if model.target.target_index == 1 else -threshold
        else:
            boundary = calibration.decision_at(threshold if model.target.target_index == 1 else 1 - threshold)
        rule = replace(rule, bias=rule.bias - boundary)
    return replace(model, kind="svm", terms={"rows": PairDecisions(rule)}, link=Votes())


def _rule_of(model: SumModel) -> Rule:
    return cast(PairDecisions, model.terms["rows"]).rule


def _sum_and_intercepts(model: SumModel) -> tuple[KernelSum, Array]:
    return cast(KernelSum, model.terms["rows"]), cast(Constant, model.terms["constant"]).intercepts


def _rule_of_logits(model: SumModel) -> Rule:
    """The same labels from pairs: the pair (a, b) decides by logit_b − logit_a, so the largest logit wins them all.

    A support vector counts only in its own class's pairs, so each centre stands once in every class.
    """
    if not model.target_type.one_label_a_row:
        raise InputError("LIBSVM's format holds one label a row, and this model predicts label sets.")
    term, intercepts = _sum_and_intercepts(model)
    classes, count = len(model.vocabulary), term.centres.shape[0]
    if classes == 2:
        members, owners, multipliers = np.arange(count), np.ones(count, np.int32), term.coefficients
        bias = intercepts
    else:
        members, owners = np.tile(np.arange(count), classes), np.repeat(np.arange(classes, dtype=np.int32), count)
        multipliers = np.repeat(term.coefficients.T.reshape(-1, 1), classes - 1, axis=1)
        bias = intercepts[pairs_of(classes).upper] - intercepts[pairs_of(classes).lower]
    support = Examples(np.arange(len(members)), term.centres[members], owners, classes)
    return Rule.of(term.kernel, support, multipliers, bias)


def model_text(model: SumModel, schema: Schema) -> str:
    """Features are numbered as in the training file, so LIBSVM reads the same data files."""
    if model.kind == "svr":
        term, intercepts = _sum_and_intercepts(model)
        lines = _kernel_lines("epsilon_svr", term.kernel)
        lines += ["nr_class 2", f"total_sv {len(term.coefficients)}", _line("rho", (-intercepts).tolist())]
        return "\n".join(lines + _vector_lines(to_csr(term.centres), term.coefficients, schema)) + "\n"
    rule = _rule_of(model)
    classes, count = rule.support.classes, len(model.vocabulary)
    order = np.argsort(classes, kind="stable")
    lines = _kernel_lines("c_svc", rule.kernel)
    # LIBSVM's decision value is Σ coef·k − rho and favours the lower class of a pair: ours, negated.
    lines += [f"nr_class {count}", f"total_sv {len(rule)}", _line("rho", rule.bias.tolist())]
    lines += [_line("label", own_numbers(model.vocabulary) or range(count))]
    lines += [_line("nr_sv", np.bincount(classes, minlength=count).tolist())]
    coefficients = (0.0 - rule.multipliers * rule.pairs.sign[classes])[order]
    return "\n".join(lines + _vector_lines(to_csr(rule.support.X)[order], coefficients, schema)) + "\n"


def _kernel_lines(svm_type: str, kernel: Kernel) -> list[str]:
    if kernel.libsvm_name is None:
        raise InputError(f"LIBSVM has no {kernel.name} kernel. Use --to onnx.")
    lines = [f"svm_type {svm_type}", f"kernel_type {kernel.libsvm_name}"]
    return lines + [_line(name, [getattr(kernel, name)]) for name in kernel.parameters]


def _vector_lines(X: Csr, coefficients: Array, schema: Schema) -> list[str]:
    if X.indices.max(initial=0) >= 2**31 - schema.index_base:
        raise InputError("the model has a feature index that LIBSVM's 32-bit integers cannot hold.")
    pairs = list(map("{}:{!r}".format, (X.indices + schema.index_base).tolist(), X.data.tolist()))
    lines = ["SV"]
    for own, start, end in zip(coefficients.tolist(), X.indptr, X.indptr[1:], strict=False):
        lines.append(" ".join([*map(repr, own), *pairs[start:end]]))
    return lines


def range_text(model: SumModel, schema: Schema) -> str | None:
    """svm-scale maps [min, max] onto [−1, 1], so centre ∓ 1 / factor gives (x − centre) · factor."""
    scaling = cast(Scaling, model.space)
    if scaling.name == "none":
        return None
    # svm-scale scales a value at index 0, but does not fill in one that a line leaves out.
    if scaling.name == "sqrt-idf" or (schema.index_base == 0 and scaling.centre[:1].any()):
        cause = "is not linear" if scaling.name == "sqrt-idf" else "shifts index 0"
        raise InputError(
            f"this model's scaling ({scaling.name}) {cause}, so svm-scale cannot express it. "
            "Train with --scale none, or on one-based data with --scale standard or maxabs."
        )
    columns = np.arange(schema.features) if schema.features <= _RANGES_UP_TO else scaling.columns
    reach, centre = 1 / scaling.factors_of(columns), np.append(scaling.centre, 0)[columns.clip(max=len(scaling.centre))]
    ranges = zip(
        (columns + schema.index_base).tolist(), (centre - reach).tolist(), (centre + reach).tolist(), strict=True
    )
    return "x\n-1 1\n" + "".join(f"{index} {low!r} {high!r}\n" for index, low, high in ranges)
