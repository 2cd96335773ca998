"""scikit-learn estimators, which run in one process with no JVM."""

from kernmill.sklearn._estimators import KernelClassifier, KernelSVC, SMLClassifier
from kernmill.sklearn._reading import read_libsvm
from kernmill.sklearn._svc import SVC

__all__ = ["SVC", "KernelClassifier", "KernelSVC", "SMLClassifier", "read_libsvm"]
