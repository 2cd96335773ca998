#!/usr/bin/env bash
# Trains and evaluates both learners on local-mode Spark. Arguments go to `kernmill demo`.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
prepare
exec kernmill demo "$@"
