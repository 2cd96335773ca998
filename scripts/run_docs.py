"""Runs the code blocks of README.md or of a tutorial as they are typed, in an empty folder beside a clone's scripts.

A `text` block shows lines that the block before it prints; `...` stands for lines that are left out. Numbers
differ a little from machine to machine, so they need only be near. With --write, the page takes this run's numbers.
A block whose first line is a comment with a file's name is saved as that file.

Usage: python scripts/run_docs.py [--write] PAGE...
"""

import contextlib
import io
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d(?:,?\d)*(?:\.\d+)?(?:e[-+]?\d+)?")
VARYING = re.compile(r"[\d.]+ (?:s|MiB)\b|\d{4}-\d\d-\d\d")
RUN_BY_CI_ITSELF = "scripts/test.sh"


def words(line):
    return NUMBER.sub("0", line).split()


def is_like(real, shown):
    """The same words, and numbers within a tenth of their size or within 0.03. Times and dates may be any."""
    if words(real) != words(shown) or "--write" in sys.argv:
        return words(real) == words(shown)
    ours, theirs = (NUMBER.findall(VARYING.sub("", line)) for line in (real, shown))
    pairs = ([float(number.replace(",", "")) for number in pair] for pair in zip(ours, theirs, strict=False))
    return all(math.isclose(*pair, rel_tol=0.1, abs_tol=0.03) for pair in pairs)


def with_real_lines(shown, printed):
    remaining, lines = iter(printed.splitlines()), []
    for line in shown.splitlines():
        real = line if line == "..." else next((own for own in remaining if is_like(own, line)), None)
        if real is None:
            sys.exit(f"The page shows {line!r}, but the code printed:\n{printed}")
        lines.append(real.rstrip() + "\n")
    return "".join(lines)


class Session:
    def __init__(self):
        self.printed, self.variables = "", {"__name__": "__main__"}

    def run(self, block):
        language, code = block.groups()
        if language == "text":
            return f"```text\n{with_real_lines(code, self.printed)}```"
        if file := re.match(r"# (\S+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, self.variables)
            self.printed = printed.getvalue()
        elif language == "sh" and RUN_BY_CI_ITSELF not in code:
            result = subprocess.run(["bash", "-ec", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            self.printed = result.stdout
            if result.returncode:
                sys.exit(f"{code}failed:\n{result.stdout}")
        return block[0]


os.environ["PYTHONUNBUFFERED"] = "1"
for page in [Path(name).resolve() for name in sys.argv[1:] if name != "--write"]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, target in {"scripts": ROOT / "scripts", "jobs": ROOT / "jobs", ".venv": sys.prefix}.items():
            Path(name).symlink_to(target)
        text = BLOCK.sub(Session().run, page.read_text(encoding="utf-8"))
    if "--write" in sys.argv:
        page.write_text(text, encoding="utf-8")
