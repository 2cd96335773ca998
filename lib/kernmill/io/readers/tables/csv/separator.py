"""The character between a CSV file's fields."""

from __future__ import annotations

import csv
import re

from kernmill.core.errors import InputError

# If several fit every line, the first is taken: decimal commas beside semicolons are commoner than the reverse.
_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 200


def stated_separator(delimiter: str) -> str:
    if delimiter in ("tab", "\\t"):
        return "\t"
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise InputError(f"--delimiter must be one character, or tab, not {delimiter!r}.")
    return delimiter


def announced_separator(head: str) -> str | None:
    """Excel takes it from a first line such as sep=;"""
    match = re.match(r'"?sep=([ -!#-~\t])"?[,;\t]*\n', head, re.IGNORECASE)
    return match[1] if match else None


def separator_by_extension(path: str) -> str:
    is_tsv = ".tsv" in path.lower()[-8:]  # with room for a compression's extension
    return "\t" if is_tsv else ","


def sniffed_separator(head: str, known_names: set[str]) -> str | None:
    """None if the text shows none. A line that names a known column is asked alone, as titles and values mislead."""
    naming = [line for line in head.split("\n")[:_SAMPLE_LINES] if _words(line) & known_names]
    if naming:
        head = next((line for line in naming if len(_words(line)) > 1), naming[0])
    # The sniffer would also guess at the quote character, which is fixed. So it sees no quotes, and nothing quoted.
    unquoted = re.sub("""["']""", "", re.sub(r'"[^"]*"', "x", head))
    if unquoted.count("\t") == unquoted.count(",\t"):  # tabs only pad the commas
        unquoted = unquoted.replace("\t", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(unquoted.split("\n")[:_SAMPLE_LINES]), _SEPARATORS).delimiter
    except csv.Error:
        return None


def _words(line: str) -> set[str]:
    return {word.strip('" ').casefold() for word in re.split(f"[{_SEPARATORS}]", line)}
