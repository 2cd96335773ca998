"""A model taken apart for storage: named parts, each of a kind that says how it is scored and exported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Origins
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.kernels.names import kernel_class
from kernmill.targets.base import Target
from kernmill.targets.decision import Decision

Json = dict[str, Any]

# The class of each kind of part. The names are part of the model format.
TERMS = {
    "constant": "kernmill.learner.terms:Constant",
    "kernel_sum": "kernmill.learner.terms:KernelSum",
    "learned_kernel_sum": "kernmill.learner.terms:CentreSum",
    "additive": "kernmill.stages.additive:Additive",
    "monotone": "kernmill.stages.monotone:Monotone",
    "id_effects": "kernmill.stages.ids.effects:IdEffects",
    "learned_cells": "kernmill.gp.cells:CellSums",
    "svm": "kernmill.svm.voting:PairDecisions",
    "cells": "kernmill.cells.fit:SvmCells",
}
_KINDS = TERMS | {
    "coordinates": "kernmill.gp.coordinates:Coordinates",
    "votes": "kernmill.svm.voting:Votes",
    "link": "kernmill.learner.terms:Logits",
    "soft_link": "kernmill.gp.link:SoftLink",
    "number_link": "kernmill.learner.number_link:NumberLink",
}
_MODELS = {"sml": "kernmill.sml.model:SmlModel", "blend": "kernmill.search.blend:BlendModel"}


def model_class_of(kind: str) -> Any:
    return resolve_name(_MODELS.get(kind, "kernmill.stages.model:SumModel"))


def class_of(kind: str) -> Any:
    return resolve_name(_KINDS[kind])


@dataclass(frozen=True)
class Shard:
    """One file of a stored model. `entry` is what stands for it in the manifest that it was loaded from."""

    keys: Array
    X: Matrix
    labels: Labels
    weights: Array | None = None
    coefficients: Array | None = None
    entry: Json | None = None
    arrays: dict[str, Array] = field(default_factory=dict)  # flat, and of any length
    origins: Origins | None = None


NO_SHARDS: Partitions[Shard] = LocalPartitions([])


@dataclass(frozen=True)
class Part:
    """Its settings go into the manifest, its flat arrays into one file, and each shard into a file of its own."""

    kind: str
    settings: Json = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    shards: Partitions[Shard] = NO_SHARDS
    keeps_partitions: bool = False  # its shards need not fit the driver, so tasks load them

    @property
    def has_shards(self) -> bool:
        return self.shards is not NO_SHARDS


@dataclass(frozen=True)
class Contents:
    """All that is stored of a model."""

    kind: str
    target_type: type[Target]
    vocabulary: Vocabulary
    params: Json
    details: Json
    parts: dict[str, Part]
    decision: Decision
    function: Callable[..., Any] | None = None  # a similarity of the user's own, which only a pickle can hold

    def gathered(self) -> Contents:
        """With every shard on the driver."""
        parts = {
            name: replace(part, shards=LocalPartitions(list(part.shards.stream()))) for name, part in self.parts.items()
        }
        return replace(self, parts=parts)


def scaling_as_part(scaling: Scaling) -> Part:
    arrays = {"columns": scaling.columns, "factors": scaling.factors, "centre": scaling.centre}
    return Part("scaling", {"name": scaling.name, "unseen": scaling.unseen}, arrays)


def scaling_from_part(part: Part) -> Scaling:
    return Scaling(**part.settings, **part.arrays)  # type: ignore[arg-type]


def kernel_as_json(kernel: Kernel) -> Json:
    return {"name": kernel.name} | asdict(kernel)


def kernel_from_json(stored: Json) -> Kernel:
    numbers = dict(stored)
    return kernel_class(numbers.pop("name"))(**numbers)
