"""Words for what the scanner found wrong with a line."""

import re

from kernmill.core.errors import quoted
from kernmill.io.readers.libsvm import scanner
from kernmill.io.readers.messages import LONG_LINE, TABLE_HINT


def explain(verdict: int, line: bytes, token: bytes) -> str:
    """`line` is the line's beginning, and `token` the offending part."""
    if verdict == scanner.LONG_LINE:
        return LONG_LINE
    shown, value = quoted(token), token.partition(b":")[2]
    starts_with_pair = re.match(rb"(\xef\xbb\xbf)?[^\s:]+:", line) is not None
    weight_hint = " If lines start with label:weight, use --label-weights." if starts_with_pair else ""
    if verdict == scanner.NOT_A_PAIR:
        hint = TABLE_HINT if b":" not in line else ""
        return f"{shown} is not an index:value pair. Join labels with commas, and start comments with #.{hint}"
    if verdict == scanner.BAD_INDEX:
        return f"the index in {shown} is not a whole number from 0. Write pairs such as 3:0.5.{weight_hint}"
    if verdict == scanner.INDEX_TOO_LARGE:
        return f"the index in {shown} is over the limit of {scanner.MAX_INDEX}. Hash or renumber the features."
    if verdict == scanner.REPEATED_INDEX:
        return f"the index in {shown} is repeated. Keep one value for each feature.{weight_hint}"
    if verdict == scanner.BAD_WEIGHT:
        return f"the weight in {shown} is not a number from 0. Write label:weight, such as 1:2.5."
    if verdict == scanner.BAD_LABEL:
        hint = TABLE_HINT if b":" not in line else weight_hint
        return f"{shown} is not a label. Join labels with single commas, and put a space before the features.{hint}"
    if not value:
        return f"the pair {shown} is cut off and has no value. Complete or remove it."
    if b":" in value:
        return f"{shown} has two pairs run together. Put in the missing space."
    if re.fullmatch(rb"[+-]?\d*,\d+(e[+-]?\d+)?", value, re.IGNORECASE):
        return f"{shown} has a decimal comma. Use a decimal point."
    if re.fullmatch(rb"[+-]?(nan|inf|infinity)", value, re.IGNORECASE):
        return f"{shown} is not finite. Replace NaN and infinity with numbers, or drop the pair."
    return f"the value in {shown} is not a number within ±3.4e38. Write it like 0.5 or 1e-3."
