"""The training labels as a whole: whether they are classes or numbers, their spellings, and the strays among them."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume, quoted, warn
from kernmill.data.blocks import Block
from kernmill.data.labels import (
    Labels,
    Name,
    as_number,
    as_text,
    commonest_spellings,
    tell_of_lookalikes,
    tell_of_respellings,
)
from kernmill.data.summary import LabelValues, Summary, rows_that_count
from kernmill.io.readers.chunks import MANY_WHOLE_LABELS
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.metrics.criterion import Criterion
from kernmill.targets.numbers import Numbers
from kernmill.workflows.request import Request

_FEWEST_ROWS = 20  # among fewer, nothing is rare
_FEW_ROWS, _RARE_SHARE = 5, 0.01  # a label is rare within either
_RARE_FRACTIONS = 0.1  # a share of the rows
_THIN_TAIL = 0.05  # the share of the distinct labels that only one row has
_SMOOTH = 0.5  # counts in a random order give 2
_CODE_DIGITS, _CODE_REPEATS = 4, 3


def with_task_settled(data: Dataset, reading: ReadOptions, request: Request) -> Dataset:
    """For an unstated task. Many different labels are numbers, and a rare fraction does not make a few so."""
    if not data.target_type.has_names:
        _refuse_stray_fractions(data)
        assume("the labels have fractions, so numbers are predicted. See --task.")
        return data
    if not data.has_many_whole_labels or reading.read == "sampled" or not _suits_numbers(request):
        return data
    as_numbers = replace(data, blocks=data.blocks.map(_with_numbers), target_type=Numbers)
    found = _values_of(as_numbers)
    if found is None or len(found.values) <= MANY_WHOLE_LABELS:  # the others were in skipped rows
        return data
    subject = f"the labels are whole numbers from {found.values[0]:.0f} to {found.values[-1]:.0f}"
    if data.bad_rows:  # as classes, labels with fractions have been skipped
        raise InputError(f"{subject}, but for the skipped rows. Say --task regression or --task single.")
    if not _may_be_codes(found):
        assume(f"{subject}, spread as amounts are, so numbers are predicted. If they are classes, state --task single.")
        return as_numbers
    is_numbering = found.values[0] in (0, 1) and np.ptp(found.values) == len(found.values) - 1
    if data.schema.columns is None and is_numbering:
        assume(f"{subject}, as libsvm files number their classes. If they are amounts, state --task regression.")
        return data
    raise InputError(
        f"{data.place_of(int(found.first_rows.min()))}: {subject}, which may be amounts or the codes of classes. "
        "Say --task regression or --task single."
    )


def _suits_numbers(request: Request) -> bool:
    try:
        params = request.params_for(Numbers)
    except InputError:
        return False
    return params.optimize is None or params.optimize in Numbers.metric_names


def _with_numbers(block: Block) -> Block:
    labels, numbers = block.labels, np.full(len(block), np.nan)
    by_name = np.array([as_number(name) for name in labels.names], np.float64)
    is_one = np.diff(labels.pointers) == 1  # the others are skipped
    numbers[is_one] = by_name[labels.codes[labels.pointers[:-1][is_one]]]
    return replace(block, labels=Labels.of_numbers(numbers))


def _values_of(data: Dataset) -> LabelValues | None:
    counted = data.blocks.map(rows_that_count).filter(len)
    return counted.map(lambda block: LabelValues.of(block.labels.row_numbers, block.rows)).fold(LabelValues.merge)


def _may_be_codes(found: LabelValues) -> bool:
    """Amounts thin out, or their counts change smoothly. Codes may have one length, or be numbered by their counts."""
    counts, (least, most) = found.counts, (f"{value:.0f}" for value in found.values[[0, -1]])
    if found.values[0] < 0:
        return False
    if len(least) == len(most) >= _CODE_DIGITS and counts.mean() >= _CODE_REPEATS:
        return True
    if counts[0] > 1 and (np.diff(counts) <= 0).all():
        return True
    heights = np.log(counts[1:-1])  # amounts may be capped at their ends
    is_smooth = np.mean(np.diff(heights) ** 2) < _SMOOTH * heights.var()  # von Neumann's ratio
    return bool(np.mean(counts == 1) < _THIN_TAIL and not is_smooth)


def _refuse_stray_fractions(data: Dataset) -> None:
    found = _values_of(data)
    if found is None or len(found.values) > MANY_WHOLE_LABELS:
        return
    odd = found.take(np.flatnonzero(found.values % 1))
    if 0 < odd.counts.sum() < _RARE_FRACTIONS * found.counts.sum():
        first = odd.first_rows.argmin()
        raise InputError(
            f"{data.place_of(int(odd.first_rows[first]))}: the label {_spelled(odd.values[first])} has a fraction, and "
            f"all but {odd.counts.sum():,} of the {found.counts.sum():,} labels are a few whole numbers, like classes. "
            "Correct it, or skip such rows with --max-bad-rows. If the labels are amounts, state --task regression."
        )


def within_range_of_loss(data: Dataset, reading: ReadOptions, request: Request) -> Dataset:
    criterion = Criterion.of(vars(request.params_for(Numbers))) if request.states_loss else Criterion()
    if not criterion.has_log_link:
        return data

    def is_bad(block: Block) -> Array:
        return ~criterion.allows(block.labels.row_numbers)

    count = data.blocks.map(rows_that_count).map(lambda block: int(is_bad(block).sum())).total(operator.add)
    cause = f"the label is negative, which --loss {criterion.loss} cannot fit. For such labels, use --loss squared"
    if criterion.power == 2:
        cause = "the label is not above 0, as the gamma deviance needs. For labels with zeros, use --loss tweedie"
    return _without_bad_rows(data, is_bad, count, cause, reading) if count else data


def without_outliers(data: Dataset, reading: ReadOptions) -> Dataset:
    """Under squared error, one label that is far enough from the others spoils every prediction."""
    found = _values_of(data)
    if found is None or found.counts.sum() < _FEWEST_ROWS:
        return data
    outliers = found.outliers()
    kept = [as_number(value.encode()) for value in reading.kept_values]
    outliers = outliers.take(np.flatnonzero([value not in kept for value in outliers.values.tolist()]))
    count, values = int(outliers.counts.sum()), outliers.values
    if not count or count > max(_FEW_ROWS, _RARE_SHARE * data.rows):  # so many are part of the data
        return data
    others, label = found.values[~np.isin(found.values, values)], _spelled(values[0])
    cause = f"the label {label} is far from the others, which lie from {others[0]:g} to {others[-1]:g}"
    remedy = f"--keep-values={','.join(map(_spelled, values))}"

    def is_outlier(block: Block) -> Array:
        return np.isin(block.labels.row_numbers, values)

    if count > _FEW_ROWS:
        words = f"{cause}, and {count:,} rows are so. They may stand for missing labels. If they are real, say {remedy}"
        return _without_bad_rows(data, is_outlier, count, words, reading)
    more = f", as are {count - 1} more" if count > 1 else ""
    assume(
        f"{data.place_of(int(outliers.first_rows[0]))}: {cause}. Its row is left out{more}. To keep it, say {remedy}."
    )
    return _skipping(data, is_outlier, count)


def _spelled(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def with_one_spelling(data: Dataset, reading: ReadOptions) -> Dataset:
    """For labels of text. They cost a pass, which brings the driver little more than MAX_LABELS of them."""
    summary = data.blocks.map(Block.usable).filter(len).map(Summary.of).total(Summary.merge)
    if data.target_type.has_classes and (strays := _text_among_numbers(summary.counts, reading.kept_values)):
        label = quoted(as_text(next(iter(strays))))
        words = f"the label {label} is text, and the others are numbers. If it is a class, name it with --keep-values"

        def is_stray(block: Block) -> Array:
            return block.labels.count_by_row([name in strays for name in block.labels.names]) > 0

        return _without_bad_rows(data, is_stray, sum(strays.values()), words, reading)
    counts: Counter[str] = Counter()
    for name, count in summary.counts.items():
        counts[as_text(name)] += count
    respellings = commonest_spellings(counts, reading.kept_values)
    tell_of_respellings(respellings, " To keep one apart, name it with --keep-values.")
    tell_of_lookalikes(counts.keys() - respellings.keys() - set(reading.kept_values))
    if not respellings:
        return data
    blocks = data.blocks.map(lambda block: replace(block, labels=block.labels.respelled(respellings)))
    return replace(data, blocks=blocks)


def _text_among_numbers(counts: Counter[Name], kept: tuple[str, ...]) -> dict[Name, int]:
    """A few rows of text would make text of all the labels. Many belong there, as in 0, 1, 2 and 3+."""
    numbers = sum(count for name, count in counts.items() if as_number(name) is not None)
    text: dict[Name, int] = {
        name: count
        for name, count in counts.items()
        if isinstance(name, bytes) and as_number(name) is None and as_text(name) not in kept
    }
    return text if numbers >= _FEWEST_ROWS and sum(text.values()) < max(_FEW_ROWS, _RARE_SHARE * numbers) else {}


def _without_bad_rows(
    data: Dataset, is_bad: Callable[[Block], Array], count: int, cause: str, reading: ReadOptions
) -> Dataset:
    found = data.blocks.map(rows_that_count).flat_map(lambda block: block.rows[is_bad(block)][:1].tolist()).fold(min)
    if found is None:  # they all have the weight 0
        return data
    if data.bad_rows + count > reading.max_bad_rows:
        raise InputError(
            f"{data.place_of(found)}: {cause}. Otherwise correct such rows, or skip them with --max-bad-rows."
        )
    warn(f"skipped {count:,} bad {'row' if count == 1 else 'rows'}. The first: {data.place_of(found)}: {cause}.")
    return _skipping(data, is_bad, count)


def _skipping(data: Dataset, is_bad: Callable[[Block], Array], count: int) -> Dataset:
    def marked(block: Block) -> Block:
        return replace(block, skipped=is_bad(block) if block.skipped is None else block.skipped | is_bad(block))

    return replace(data, blocks=data.blocks.map(marked), bad_rows=data.bad_rows + count)
