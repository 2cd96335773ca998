"""What a fit is told besides its rows and its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.labels import Name
from kernmill.data.scaling import Scaling
from kernmill.learner.effort import Budget
from kernmill.learner.splitter import Splitter
from kernmill.targets.base import Target
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets


@dataclass(frozen=True)
class Task:
    target_type: type[Target] = Classes
    declared_labels: tuple[Name, ...] = ()  # these belong to the model whether or not a row has them
    validation: Partitions[Block] | None = None  # the rows of --validation-data
    learned_scaling: Scaling | None = None  # for --scale learned
    earlier_params: Mapping[str, Any] | None = None  # of a fit of nearly the same rows, which need not be tuned again
    slots: tuple[Slot, ...] = ()  # what the features stand for; none if they are all plain numbers
    is_table: bool = (
        False  # its features came as columns or a dense array, and not from a libsvm file or a sparse matrix
    )
    # For an encoding that has seen the labels: all the rows, encoded as if it had seen only those under a mask.
    encoded_from: Callable[[Mask], Partitions[Block]] | None = None
    splitter: Splitter = Splitter()  # which gave the rows their places
    budget: Budget = Budget()


CLASSES = Task()
LABEL_SETS = Task(LabelSets)
