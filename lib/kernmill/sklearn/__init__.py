"""scikit-learn estimators, which run in one process with no JVM."""

from kernmill.sklearn._estimators import KernelClassifier, KernelRegressor, KernelSVC, SMLClassifier
from kernmill.sklearn._reading import read_libsvm
from kernmill.sklearn._svc import SVC
from kernmill.sklearn._svr import SVR, OneClassSVM

__all__ = [
    "SVC",
    "SVR",
    "KernelClassifier",
    "KernelRegressor",
    "KernelSVC",
    "OneClassSVM",
    "SMLClassifier",
    "read_libsvm",
]
