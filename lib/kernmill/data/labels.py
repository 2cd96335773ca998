"""Labels as a block holds them, the model's sorted list of them, and labels that are spelled nearly alike."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from kernmill.core.arrays import Array, offsets, ragged_take
from kernmill.core.errors import InputError, assume
from kernmill.data.matrix import Csr, content_hashes, csr

if TYPE_CHECKING:
    import pyarrow as pa

# bytes is a label as spelled in a text file: a number if all the labels are numbers, otherwise text.
Name: TypeAlias = bytes | str | int | float | bool
Label: TypeAlias = int | str | bool

MAX_LABELS = 1_000_000
_REMEMBERED_FROM, _MOST_REMEMBERED = 1000, 64
_NUMBER = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


def as_number(name: Name) -> int | float | None:
    """The number that a label stands for, as an int where it is whole."""
    if isinstance(name, bytes):
        if len(name) < 19 and name.isdigit():
            return int(name)
        if not _NUMBER.fullmatch(name):
            return None
        exact = Decimal(name.decode())
        return int(exact) if exact == exact.to_integral_value() else float(exact)
    if isinstance(name, float):
        return int(name) if name.is_integer() else name
    return name if isinstance(name, int) else None


def as_text(name: Name) -> str:
    if isinstance(name, bytes):
        return name.decode()
    return str(as_number(name) if isinstance(name, float) else name)


def loose_spelling(label: str) -> str:
    """The same for labels that differ only by case, a final period, blanks or Unicode form."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    without_blanks = "".join(unicodedata.normalize("NFKC", folded).split())  # folding can undo the normal form
    return without_blanks.removesuffix(".")


def by_loose_spelling(labels: Iterable[Label | float]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for label in labels:
        if isinstance(label, str):
            groups.setdefault(loose_spelling(label), []).append(label)
    return groups


@dataclass(frozen=True)
class Labels:
    """Row i has the labels names[codes[indptr[i]:indptr[i + 1]]]. With no indptr, it has names[codes[i]].

    Where the label is a quantity, each row has one of `numbers`, and no name.
    """

    names: tuple[Name, ...]
    codes: Array
    indptr: Array | None = None
    numbers: Array | None = None
    exposures: Array | None = None  # over which the numbers arose, once a fit has taken those out of the features

    @staticmethod
    def absent(rows: int) -> Labels:
        return Labels((), np.empty(0, np.int32), np.zeros(rows + 1, np.int64))

    @staticmethod
    def of_numbers(numbers: Array, exposures: Array | None = None) -> Labels:
        return replace(Labels.absent(len(numbers)), numbers=numbers.astype(np.float64, copy=False), exposures=exposures)

    @property
    def row_numbers(self) -> Array:
        assert self.numbers is not None
        return self.numbers

    @property
    def rates(self) -> Array:
        return self.row_numbers if self.exposures is None else self.row_numbers / self.exposures

    def exposed(self, weights: Array) -> Array:
        """The weights of the rates."""
        return weights if self.exposures is None else weights * self.exposures

    @staticmethod
    def ragged(names: Sequence[Name], codes: Array, indptr: Array) -> Labels:
        one_each = len(codes) == len(indptr) - 1 and bool((np.diff(indptr) == 1).all())
        pointers = None if one_each else indptr.astype(np.int64, copy=False)
        return Labels(tuple(names), codes.astype(np.int32, copy=False), pointers)

    @property
    def rows(self) -> int:
        return len(self.codes) if self.indptr is None else len(self.indptr) - 1

    @property
    def pointers(self) -> Array:
        return np.arange(len(self.codes) + 1) if self.indptr is None else self.indptr

    def matrix(self) -> Csr:
        """rows × names, in CSR."""
        return csr(np.ones(len(self.codes)), self.codes, self.pointers, len(self.names))

    def used_names(self) -> list[Name]:
        """Those that some row has."""
        counts = np.bincount(self.codes, minlength=len(self.names))
        return [self.names[code] for code in np.flatnonzero(counts)]

    def without_unused(self) -> Labels:
        used, codes = np.unique(self.codes, return_inverse=True)
        return Labels(tuple(self.names[code] for code in used.tolist()), codes.astype(np.int32), self.indptr)

    def respelled(self, spellings: Mapping[str, str]) -> Labels:
        """With each of these spellings replaced. A set that then has a label twice keeps one."""
        indices: dict[Name, int] = {}
        texts = (name.decode(errors="replace") if isinstance(name, bytes) else as_text(name) for name in self.names)
        codes = np.array([indices.setdefault(spellings.get(text, text), len(indices)) for text in texts], np.int32)
        merged = replace(self, names=tuple(indices), codes=codes[self.codes])
        if self.indptr is None:
            return merged
        matrix = merged.matrix().copy()
        matrix.sum_duplicates()
        return Labels.ragged(merged.names, matrix.indices, matrix.indptr)

    def names_in(self, row: int) -> list[Name]:
        return [self.names[code] for code in self.take(np.array([row])).codes]

    def count_by_row(self, chosen_names: Sequence[bool] | Array) -> Array:
        """How many of each row's labels are among the chosen names."""
        chosen = np.asarray(chosen_names, bool)
        if not chosen.any():
            return np.zeros(self.rows, np.int64)
        if self.indptr is None:
            return chosen.astype(np.int64)[self.codes]
        return np.diff(offsets(chosen[self.codes])[self.indptr])

    def take(self, rows: Array) -> Labels:
        numbers = None if self.numbers is None else self.numbers[rows]
        if self.indptr is None:
            return Labels(self.names, self.codes[rows], None, numbers)
        if numbers is not None:
            return Labels.of_numbers(numbers, None if self.exposures is None else self.exposures[rows])
        indptr, entries = ragged_take(self.indptr, rows)
        return Labels.ragged(self.names, self.codes[entries], indptr)

    @staticmethod
    def concatenate(parts: Sequence[Labels]) -> Labels:
        indices: dict[Name, int] = {}
        codes = []
        for part in parts:
            new_codes = np.array([indices.setdefault(name, len(indices)) for name in part.names], np.int32)
            codes.append(new_codes[part.codes])
        labels_per_row = np.concatenate([np.diff(part.pointers) for part in parts])
        whole = Labels.ragged(list(indices), np.concatenate(codes), offsets(labels_per_row))
        if parts[0].numbers is None:
            return whole
        exposures = [part.exposures for part in parts if part.exposures is not None]
        numbers = np.concatenate([part.row_numbers for part in parts])
        return replace(whole, numbers=numbers, exposures=np.concatenate(exposures) if exposures else None)


@dataclass(frozen=True)
class Vocabulary:
    """A model's labels, sorted. With `positive`, that label is read as 1 and every other as −1."""

    labels: tuple[Label, ...]
    positive: Label | None = None
    positive_is_distinct: bool = False  # it is known that no other training label was spelled nearly like it

    @staticmethod
    def of(names: Iterable[Name]) -> Vocabulary:
        names = list(names)
        numbers = [as_number(name) for name in names]
        if None in numbers:
            labels: set[Label | float] = set(map(as_text, names))
        else:
            labels = {number for number in numbers if number is not None}
        for label in labels:
            if isinstance(label, float) or (isinstance(label, int) and abs(label) >= 2**63):
                raise InputError(
                    f"the label {label} is real-valued (continuous), so it is no class. "
                    "Use whole numbers within 64 bits or text, or predict numbers with --task regression."
                )
        if len(labels) > MAX_LABELS:
            raise InputError(f"there are more than {MAX_LABELS:,} labels, which is the limit. Is the label an id?")
        return Vocabulary(tuple(sorted(cast(set[Label], labels))))  # floats were refused above

    def against_the_rest(self, positive: Label) -> Vocabulary:
        is_distinct = isinstance(positive, str) and loose_spelling(positive) in self._by_spelling
        return Vocabulary((-1, 1), positive, is_distinct)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def _example(self) -> Label:
        return self.labels[0] if self.positive is None else self.positive

    @property
    def is_text(self) -> bool:
        return isinstance(self._example, str)

    @cached_property
    def _indices(self) -> dict[Name, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        """The text labels that share their loose spelling with no other."""
        labels = (self._example,) if self.positive_is_distinct else self.labels
        return {spelling: group[0] for spelling, group in by_loose_spelling(labels).items() if len(group) == 1}

    def respelled(self, name: Name) -> str | None:
        """The model's own spelling, if the name is none of its labels and is nearly one of them."""
        if not self.is_text:
            return None
        text = as_text(name)
        if text in self._indices or text == self.positive:
            return None
        return self._by_spelling.get(loose_spelling(text))

    def read(self, name: Name) -> Label | float:
        """The label that a name stands for, whether or not the model has it."""
        name = self.respelled(name) or name
        if isinstance(name, str | bytes) and isinstance(self._example, bool):
            name = {"true": True, "false": False}.get(loose_spelling(as_text(name)), name)
        number = None
        if not self.is_text:
            number = as_number(name.encode() if isinstance(name, str) else name)
        label = as_text(name) if number is None else number
        if self.positive is None:
            return label
        return 1 if label == self.positive else -1

    def places(self, names: Iterable[Name]) -> Array:
        """Each name's position among the labels, or −1."""
        if not isinstance(names, tuple) or len(names) < _REMEMBERED_FROM:
            return self._looked_up(names)
        if (entry := self._remembered.get(id(names))) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            entry = self._remembered[id(names)] = names, self._looked_up(names)
        return entry[1].copy()

    @cached_property
    def _remembered(self) -> dict[int, tuple[tuple[Name, ...], Array]]:
        """The indices of long tuples, which come back with each batch. Holding a tuple keeps its id its own."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _looked_up(self, names: Iterable[Name]) -> Array:
        indices = self._indices
        as_they_are = indices if self.positive is None else {}  # most are spelled so, which spares reading them
        found = [as_they_are[name] if name in as_they_are else indices.get(self.read(name), -1) for name in names]
        return np.array(found, np.int32)

    def place_of_stated(self, label: Name) -> int:
        """For a label in an option. Against the rest, it is the positive label's own name, 1 or −1."""
        label = label.item() if isinstance(label, np.generic) else label
        (index,) = self.places([label])
        if self.positive is not None and index != 1:
            (index,) = Vocabulary(self.labels).places([label])
        return int(index)

    def spoken(self, index: int) -> str:
        """A label for a sentence. Against the rest, it says what 1 and −1 stand for."""
        if self.positive is None:
            return repr(self.labels[index])
        return f"1 ({self.positive!r})" if index else f"-1 (all but {self.positive!r})"

    def listed(self) -> str:
        return ", ".join(map(repr, self.labels[:10]))

    def classes(self, labels: Labels) -> Array:
        """Each row's one label, as a position or −1."""
        if labels.indptr is not None:
            raise InputError("this needs exactly one label a row, and some rows have none or several.")
        return self.places(labels.names).take(labels.codes)

    def indicator(self, labels: Labels) -> tuple[Csr, Array]:
        """A 0/1 CSR matrix of the known labels, and each row's number of unknown ones."""
        indices, pointers = self.places(labels.names)[labels.codes], labels.pointers
        known = indices >= 0
        indptr = offsets(known)[pointers]
        unknown = np.diff(pointers) - np.diff(indptr)
        matrix = csr(np.ones(indptr[-1], np.float32), indices[known], indptr, len(self))
        matrix.sum_duplicates()
        matrix.data[:] = 1
        return matrix, unknown

    def hashes(self, labels: Labels) -> Array:
        """64 bits of each row's labels."""
        return content_hashes(self.indicator(labels)[0] if labels.numbers is None else labels.numbers[:, None])

    def canonical(self, labels: Labels) -> Labels:
        """Known labels under their own names, without repeats, and naming only those that occur."""
        matrix, _ = self.indicator(labels)
        used, codes = np.unique(matrix.indices, return_inverse=True)
        return Labels.ragged([self.labels[index] for index in used], codes, matrix.indptr.astype(np.int64))

    def array(self) -> Array:
        return np.array(self.labels, object if self.labels and isinstance(self.labels[0], str) else None)

    def python_array(self, from_text: bool) -> Array:
        """`array`, but a text file's True and False are booleans, as pandas reads them."""
        are_truths = from_text and [str(label).lower() for label in self.labels] == ["false", "true"]
        return np.array([False, True]) if are_truths else self.array()

    def arrow(self) -> pa.Array:
        import pyarrow as pa

        return pa.array(self.labels)


Respellings: TypeAlias = dict[str, str]  # from the data's spelling to the model's

_SHOWN = 5
_MOST_LETTER_PAIRS = 3  # with more, such as a and A to z and Z, case is what tells the classes apart
_DIFFERENCES = "case, a final period, blanks or Unicode form"


def respellings(vocabulary: Vocabulary, names: Iterable[Name]) -> Respellings:
    """The first few names that count as one of the model's labels without being spelled like it."""
    found = {}
    for name in names:
        if label := vocabulary.respelled(name):
            found[as_text(name)] = label
    return first_few(found)


def first_few(found: Respellings) -> Respellings:
    """In sorted order, so that the split of the data changes nothing."""
    return dict(sorted(found.items())[:_SHOWN])


def commonest_spellings(counts: Mapping[str, int], kept: Collection[str]) -> Respellings:
    """From each training label to the commonest of those that are nearly like it."""
    groups = [group for group in by_loose_spelling(counts.keys() - set(kept)).values() if len(group) > 1]
    if sum(len(group[0]) == 1 for group in groups) > _MOST_LETTER_PAIRS:
        groups = [group for group in groups if len(group[0]) > 1]
    ranked = (sorted(group, key=lambda label: (-counts[label], label)) for group in groups)
    return {label: commonest for commonest, *others in ranked for label in others}


def tell_of_respellings(found: Respellings, remedy: str = "") -> None:
    if found:
        pairs = ", ".join(_joined([spelled, label], " as ") for spelled, label in first_few(found).items())
        assume(f"labels that differ only by {_DIFFERENCES} are read as one: {pairs}.{remedy}")


def tell_of_lookalikes(labels: Collection[Label | float]) -> None:
    """For labels that a model is about to learn."""
    if groups := _listed([*by_loose_spelling(labels).values(), *_codes_by_number(labels).values()]):
        assume(f"these labels are different classes: {groups}. If they mean the same, spell them alike.")


def warn_of_added_spellings(vocabulary: Vocabulary, names: Collection[Name]) -> None:
    """For the labels of an update, each of which counts as one of the model's or joins them."""
    tell_of_respellings(respellings(vocabulary, names))
    labels = set(map(vocabulary.read, names))
    tell_of_lookalikes(labels.difference(vocabulary.labels))


def _codes_by_number(labels: Iterable[Label | float]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for label in labels:
        if isinstance(label, str) and label.isdigit():
            groups.setdefault(label.lstrip("0"), []).append(label)
    return groups


def _listed(groups: Iterable[list[str]]) -> str:
    """The first few groups of more than one label; empty if there is none."""
    crowded = sorted(sorted(group) for group in groups if len(group) > 1)
    shown = "; ".join(_joined(group[:_SHOWN], " and ") for group in crowded[:_SHOWN])
    return shown + (f"; and {len(crowded) - _SHOWN:,} more" if len(crowded) > _SHOWN else "")


def _joined(labels: list[str], word: str) -> str:
    """Two Unicode forms of a label look the same, so they are shown with escapes."""
    look_alike = len({unicodedata.normalize("NFC", label) for label in labels}) < len(labels)
    return word.join(map(ascii if look_alike else repr, labels))
