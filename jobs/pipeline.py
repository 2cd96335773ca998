"""spark-submit jobs/pipeline.py ARGS runs `kernmill pipeline ARGS` on the submitted cluster."""

import sys

from kernmill.cli import main

if __name__ == "__main__":
    sys.exit(main(["pipeline", *sys.argv[1:]]))
