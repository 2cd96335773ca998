"""spark-submit jobs/update.py ARGS runs `kernmill update ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["update", *sys.argv[1:]]))
