"""Each estimator's `__init__`. `_keywords.pyi` spells them out for editors."""

from kernmill.sklearn._base import parameters_of
from kernmill.workflows.estimator_options import ANY_OPTIONS, REGRESSOR_OPTIONS, SML_OPTIONS, SVC_OPTIONS, signature_of


def initialiser(options):
    defaults = {entry.name: entry.default for entry in parameters_of(options)}

    def __init__(self, **given):
        __init__.__signature__.bind(self, **given)
        vars(self).update(defaults | given)

    __init__.__signature__ = signature_of(parameters_of(options))  # scikit-learn reads the parameters off it
    return __init__


class SvcKeywords:
    __init__ = initialiser(SVC_OPTIONS)


class SmlKeywords:
    __init__ = initialiser(SML_OPTIONS)


class AnyKeywords:
    __init__ = initialiser(ANY_OPTIONS)


class RegressorKeywords:
    __init__ = initialiser(REGRESSOR_OPTIONS)
