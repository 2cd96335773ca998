"""Starting the engine that a run's options and paths ask for."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernmill.io.engine import Engine


def under_spark_submit() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


@contextmanager
def plain_spark_errors() -> Iterator[None]:
    """For whichever job of a command fails. A run with no Spark never imports it."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("py4j", "pyspark")):
            raise
        from kernmill.spark._jobs import plain_errors

        with plain_errors():
            raise


def _needs_hadoop(path: str) -> bool:
    """Without the cloud extra, an object store may still be one that Hadoop knows."""
    from kernmill.io.storage.base import is_object_uri, is_remote

    if is_object_uri(path):
        return find_spec("obstore") is None and bool(os.environ.get("JAVA_HOME") or shutil.which("java"))
    return is_remote(path)


def start_engine(
    resources: ExitStack,
    paths: Iterable[str],
    master: str | None = None,
    remote: str | None = None,
    catalog: bool = False,
    needs_spark: bool = False,
) -> Engine:
    """A session that it starts is stopped with `resources`."""
    from kernmill.io.engine import Engine

    if not (remote or master or needs_spark or catalog or under_spark_submit() or any(map(_needs_hadoop, paths))):
        return Engine()
    from kernmill.spark._engine import engine_for
    from kernmill.spark._session import connect_session, spark_session

    session = connect_session(remote) if remote else spark_session(master, under_spark_submit(), catalog)
    return engine_for(resources.enter_context(session))
