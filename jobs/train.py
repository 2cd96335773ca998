"""spark-submit jobs/train.py ARGS runs `kernmill train ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
