"""The errors of calls to the JVM. pyspark-client has no JVM, and comes without py4j."""

try:
    from py4j.protocol import Py4JError, Py4JJavaError
except ImportError:

    class Py4JError(Exception):  # type: ignore[no-redef]
        """Never raised."""

    Py4JJavaError = Py4JError

__all__ = ["Py4JError", "Py4JJavaError"]
