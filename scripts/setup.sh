# Sourced by the other scripts. Makes the virtual environment, installs what is missing, and finds Java.
# Usage: source scripts/setup.sh; prepare EXTRAS

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${KERNMILL_VENV:-$ROOT/.venv}

java_is_recent() {
  local major
  major=$("$1" -version 2>&1 | sed -nE 's/.* version "([0-9]+).*/\1/p' | head -n 1)
  [ "${major:-0}" -ge 17 ]
}

find_java() {
  local own=$ROOT/.java installer
  if [ -n "${JAVA_HOME:-}" ] && java_is_recent "$JAVA_HOME/bin/java"; then return; fi
  unset JAVA_HOME
  if java_is_recent java; then return; fi
  if ! java_is_recent "$own/lib/jvm/bin/java"; then
    if ! installer=$(command -v micromamba || command -v conda); then
      echo "Spark needs Java 17 or later. Install openjdk-17-jre-headless (Debian, Ubuntu)," \
        "java-17-openjdk-headless (Red Hat) or openjdk@17 (Homebrew), and run this again." >&2
      exit 2
    fi
    echo "Getting OpenJDK 17 from conda-forge into $own" >&2
    "$installer" create --yes --quiet --prefix "$own" --override-channels --channel conda-forge 'openjdk=17' >&2
  fi
  export JAVA_HOME=$own/lib/jvm
}

prepare() {
  local extras=${1:-} constraints=${2:-$ROOT/conf/constraints.txt} stamp extra
  if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Kernmill needs Python 3.11 or later. Name one in PYTHON." >&2
    exit 2
  fi
  find_java
  [ -x "$VENV/bin/pip" ] || "${PYTHON:-python3}" -m venv "$VENV"
  stamp=$VENV/installed-$({ echo "$ROOT"; cat "$ROOT/pyproject.toml" "$constraints"; } | cksum | cut -d' ' -f1)
  for extra in kernmill ${extras//,/ }; do
    if ! grep -qsx "$extra" "$stamp"; then
      echo "Installing Kernmill into $VENV" >&2
      "$VENV/bin/pip" install --quiet --constraint "$constraints" --editable "$ROOT${extras:+[$extras]}" >&2
      printf '%s\n' kernmill ${extras//,/ } >>"$stamp"
    fi
  done
  unset SPARK_HOME  # the pip package's own Spark is the one that matches it
  export PATH=$VENV/bin:$PATH PYSPARK_PYTHON=$VENV/bin/python SPARK_LOCAL_IP=127.0.0.1
}

# Two processes: one takes all the tests that share the Spark session (see tests/conftest.py), and one the others.
run_tests() {
  exec python -m pytest --numprocesses 2 --dist loadgroup "$@"
}
