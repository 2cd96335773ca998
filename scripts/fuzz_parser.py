"""Feeds the libsvm parser random text with numba's bounds checking on, which is off by default.

Usage: python scripts/fuzz_parser.py [TEXTS]
"""

import os
import random
import sys
import tempfile

os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ.setdefault("NUMBA_CACHE_DIR", tempfile.mkdtemp())  # cached code would have no checks

from kernmill.io.readers.libsvm.parser import LibsvmParser
from kernmill.io.readers.text import Piece, terminated

FRAGMENTS = [b"0", b"1", b"9" * 22, b"2147483647", b"e", b"e-400", b"e400", b"qid:", b"q", b"qi", b"\xef", b"\xef\xbb"]
FRAGMENTS += [
    b"\xef\xbb\xbf",
    b"\0",
    b"\xff",
    b"nan",
    b" 1:1",
    b" 0:2",
    b"1,2",
    *(bytes([mark]) for mark in b" \t\r\n#,:.+-"),
]

count, draw = int(sys.argv[1]) if sys.argv[1:] else 200_000, random.Random(0)
for _ in range(count):
    text = b"".join(draw.choices(FRAGMENTS, k=draw.randint(0, 14))) * draw.choice([1, 1, 1, 200])
    parser = LibsvmParser(draw.random() < 0.3, draw.choice([None, 0, 1]), draw.choice([None, 2]), draw.random() < 0.2)
    try:
        parser.parse(Piece("fuzz", (draw.randint(0, 1), 0), terminated(text)))
    except Exception as error:
        raise AssertionError(f"{parser} fails on {text[:200]!r}") from error
print(f"{count} texts parsed")
