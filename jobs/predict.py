"""spark-submit jobs/predict.py ARGS runs `kernmill predict ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
