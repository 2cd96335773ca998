#!/usr/bin/env bash
# Measures Kernmill beside its peers, and writes docs/performance.md. Run nothing else meanwhile.
# Usage: scripts/benchmark.sh [--data FOLDER] [SECTION...]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
prepare bench
exec env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python "$ROOT/scripts/benchmarks/performance.py" "$@"
