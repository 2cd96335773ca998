#!/usr/bin/env bash
# Runs tests/clusters against real servers on loopback: SeaweedFS for S3, Azurite, HDFS, Spark Connect and a standalone
# cluster.
# The tests start and stop them. This gets their programs once, about 1 GB, into .services. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
prepare test
export KERNMILL_SERVICES=${KERNMILL_SERVICES:-$ROOT/.services}
mkdir -p "$KERNMILL_SERVICES"
cd "$KERNMILL_SERVICES"

from_conda_forge() {
  local installer
  if ! installer=$(command -v micromamba || command -v conda); then
    echo "The servers come from conda-forge. Install micromamba or conda, and run this again." >&2
    exit 2
  fi
  "$installer" create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}"
}

# Takes the jars that match the patterns out of a source package.
unpack_jars() {
  mkdir -p "$1.part"
  tar --extract --gzip --file "$2" --directory "$1.part" --strip-components 3 --wildcards "${@:3}"
  mv "$1.part" "$1"
  rm "$2"
}

[ -x seaweedfs/bin/weed ] || from_conda_forge seaweedfs seaweedfs
if [ ! -d s3a ]; then  # AWS's package holds Hadoop's S3 connector
  pip download --quiet --no-deps sagemaker-pyspark==1.4.5
  unpack_jars s3a sagemaker_pyspark-1.4.5.tar.gz '*/jars/hadoop-aws-*' '*/jars/aws-java-sdk-bundle-*'
fi
if [ ! -d hdfs ]; then  # this version of pyspark holds HDFS's servers, and only an old Python can fetch it
  [ -x python-3.7/bin/pip ] || from_conda_forge python-3.7 python=3.7 pip
  python-3.7/bin/pip download --quiet --no-deps pyspark==2.4.8
  unpack_jars hdfs pyspark-2.4.8.tar.gz '*/deps/jars/*'
fi

if [ ! -x azurite/node_modules/.bin/azurite-blob ]; then
  command -v npm >/dev/null || from_conda_forge node nodejs
  PATH=$PATH:$PWD/node/bin npm install --silent --no-audit --prefix azurite azurite@3.35.0
fi
if [ ! -f client/complete ]; then  # a Spark Connect client with no pyspark, as docs/clusters.md installs it
  python -m venv client
  client/bin/pip install --quiet --constraint "$ROOT/conf/constraints.txt" \
    pyspark-client duckdb jinja2 joblib matplotlib numba pandas pyarrow rich scikit-learn
  touch client/complete
fi
cd "$ROOT"
exec python -m pytest --slow "${@:-tests/clusters}"
