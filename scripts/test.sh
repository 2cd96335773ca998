#!/usr/bin/env bash
# Runs the tests. --quick leaves out Spark and the longer ones, --slow adds the longest, and -n 0 runs them in one
# process. Other arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
prepare test
cd "$ROOT"
run_tests "$@"
