"""The command as a process of its own."""

import gc
import sys

from kernmill.cli import main


def _run() -> int:
    # A full collection visits all that the imports made. With the last, at exit, they take most of a second.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(_run())
