"""Words that the readers' errors share."""

import re

_SIGNATURES = {
    b"\x1f\x8b": "is gzip-compressed. Give it the extension .gz.",
    b"BZh9": "is bzip2-compressed. Give it the extension .bz2.",
    b"\xfd7zXZ": "is xz-compressed. Give it the extension .xz.",
    b"\x28\xb5\x2f\xfd": "is zstd-compressed. Give it the extension .zst.",
    b"PK\x03\x04": "is a zip archive or an Excel workbook. Unpack it, or use --format excel.",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Use --format excel.",
    b"PAR1": "is Parquet. Use --format parquet.",
}
_ARFF = re.compile(rb"(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)

START_BYTES = 1 << 16  # enough to tell a file's kind, even after the long comments of an ARFF file
TABLE_HINT = " If this is a table, use --format csv."
LONG_LINE = "the line is longer than the limit of 64 MiB. Check that the file has line breaks."


def is_utf16(start: bytes) -> bool:
    return start.startswith((b"\xff\xfe", b"\xfe\xff")) or re.match(rb"\0?([^\0]\0){2}", start) is not None


def other_format(start: bytes, read_as: str) -> str | None:
    """Why a file that starts so is refused as a whole, if it is plainly not in the format that it is read as."""
    for signature, cause in _SIGNATURES.items():
        if start.startswith(signature):
            return "the file " + cause
    if read_as != "arff" and _ARFF.match(start):
        return "the file is ARFF. Use --format arff."
    if read_as != "parquet" and is_utf16(start):
        remedy = "Save the file as UTF-8." if read_as == "libsvm" else "Use --encoding utf-16, or save it as UTF-8."
        return f"the text is UTF-16, or not text at all. {remedy}"
    return None
