"""Training of `svm`, `kmdr` and `ss-kmdr`: what they share before and after."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.errors import InputError
from kernmill.core.kernels import Kernel
from kernmill.core.labels import Vocabulary
from kernmill.core.params import SvmParams
from kernmill.core.partitions import Partitions
from kernmill.core.scaling import Scaling
from kernmill.core.summary import training_rows
from kernmill.svm.kmdr import fit_kmdr, fit_smart
from kernmill.svm.model import SvmModel
from kernmill.svm.sampling import TrainingSet


def fit_svm(data: Partitions[Block], params: SvmParams) -> SvmModel:
    params.warn_of_unused()
    if params.C is None or params.gamma is None or params.method == "svm":
        raise InputError("give --C and --gamma, with --method kmdr or ss-kmdr.")
    data, summary = training_rows(data)
    vocabulary = Vocabulary.of(summary.counts)
    if len(vocabulary) < 2:
        raise InputError(f"the data has only one class ({vocabulary.labels[0]!r}). Training needs at least two.")
    training = TrainingSet.of(data, summary, vocabulary, np.ones(len(vocabulary)))
    scaling = Scaling.fit(params.scale or "none", data, centred=params.kernel != "rbf")
    training = replace(training, blocks=training.blocks.map(lambda block: block.with_features(scaling.apply(block.X))))
    kernel = Kernel(params.kernel, params.gamma, params.degree, params.coef0)
    rule = (fit_kmdr if params.method == "kmdr" else fit_smart)(training, kernel, params)
    return SvmModel(
        vocabulary, scaling, rule, None, params.described() | {"scale": scaling.name}, {"support_vectors": len(rule)}
    )
