#!/usr/bin/env bash
# Runs the tests. --slow adds the long ones; other arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
prepare test
cd "$ROOT"
exec python -m pytest "$@"
