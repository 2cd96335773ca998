"""Each estimator's `__init__`. `_keywords.pyi` spells them out for editors."""

from kernmill.spark._params import Keywords, parameters_of
from kernmill.workflows.estimator_options import ANY_OPTIONS, REGRESSOR_OPTIONS, SML_OPTIONS, SVC_OPTIONS, signature_of


def initialiser(options):
    def __init__(self, **given):
        Keywords.__init__(self, **given)

    __init__.__signature__ = signature_of(parameters_of(options))  # so that `help` shows the Params
    return __init__


class SvcKeywords:
    __init__ = initialiser(SVC_OPTIONS)


class SmlKeywords:
    __init__ = initialiser(SML_OPTIONS)


class AnyKeywords:
    __init__ = initialiser(ANY_OPTIONS)


class RegressorKeywords:
    __init__ = initialiser(REGRESSOR_OPTIONS)
