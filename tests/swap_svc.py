"""A pytest plugin that puts Kernmill's SVC, SVR and OneClassSVM in the place of scikit-learn's."""

import sklearn.svm

from kernmill.sklearn import SVC, SVR, OneClassSVM
from kernmill.svm.row_by_row import RowProblem

sklearn.svm.SVC, sklearn.svm.SVR, sklearn.svm.OneClassSVM = SVC, SVR, OneClassSVM
solved, solve = [], RowProblem.solve
RowProblem.solve = lambda problem: solved.append(1) or solve(problem)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Kernmill solved {len(solved)} problems")
