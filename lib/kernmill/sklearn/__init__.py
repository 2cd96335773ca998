"""scikit-learn estimators, which run in one process with no JVM."""

from kernmill.sklearn._arrays import read_libsvm
from kernmill.sklearn._drop_in import SVC, SVR, OneClassSVM
from kernmill.sklearn._estimators import KernelClassifier, KernelRegressor, KernelSVC, SMLClassifier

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
