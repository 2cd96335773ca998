"""A pytest plugin that puts Kernmill's SVC in the place of scikit-learn's, before any test is imported."""

import sklearn.svm

from kernmill.sklearn import SVC
from kernmill.svm.row_by_row import RowProblem

sklearn.svm.SVC = SVC
solved, solve = [], RowProblem.solve
RowProblem.solve = lambda problem: solved.append(1) or solve(problem)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Kernmill solved {len(solved)} problems")
