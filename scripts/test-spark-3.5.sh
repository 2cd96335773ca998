#!/usr/bin/env bash
# Runs the Spark tests on pyspark 3.5, in an environment of its own. Arguments go to pytest.
set -euo pipefail
export KERNMILL_VENV=${KERNMILL_VENV:-$(cd "$(dirname "$0")/.." && pwd)/.venv-spark-3.5}
source "$(dirname "$0")/setup.sh"
prepare test "$ROOT/conf/constraints-spark-3.5.txt"
cd "$ROOT"
exec python -m pytest tests/spark --slow "$@"
