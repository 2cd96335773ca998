"""spark-submit jobs/evaluate.py ARGS runs `kernmill evaluate ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
