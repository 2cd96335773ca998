"""Each estimator's `__init__`. `_keywords.pyi` spells them out for editors."""

from kernmill.spark._params import initialiser
from kernmill.workflows.estimator_options import ANY_OPTIONS, REGRESSOR_OPTIONS, SML_OPTIONS, SVC_OPTIONS


class SvcKeywords:
    __init__ = initialiser(SVC_OPTIONS)


class SmlKeywords:
    __init__ = initialiser(SML_OPTIONS)


class AnyKeywords:
    __init__ = initialiser(ANY_OPTIONS)


class RegressorKeywords:
    __init__ = initialiser(REGRESSOR_OPTIONS)
