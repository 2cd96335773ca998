"""Labels that are spelled nearly alike."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from kernmill.core.errors import assume
from kernmill.data.labels import Label, Name, Vocabulary, as_text, by_loose_spelling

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
