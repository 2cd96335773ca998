"""spark-submit jobs/stream.py ARGS runs `kernmill stream ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["stream", *sys.argv[1:]]))
