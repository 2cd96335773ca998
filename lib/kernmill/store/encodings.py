"""A table's encoding in the model format, found by the name of its kind."""

from __future__ import annotations

from kernmill.core.arrays import Array
from kernmill.data.columns.base import Column
from kernmill.data.encoding.features import FeatureEncoder
from kernmill.data.encoding.joint import JointEncoder
from kernmill.data.encoding.levels import WithoutLevels
from kernmill.data.encoding.plain import PlainEncoder
from kernmill.data.encoding.pools import Pools
from kernmill.data.encoding.slots import SlotEncoder
from kernmill.data.encoding.table import TableEncoder
from kernmill.learner.parts import Json

_RESTORERS = {own.kind: own.restore for own in (PlainEncoder, FeatureEncoder, SlotEncoder)}


def describe_encoding(encoding: TableEncoder) -> tuple[Json, dict[str, Array]]:
    pools = Pools()
    description = {"kind": encoding.kind} | encoding.describe(pools)
    return description, pools.arrays()


def build_encoding(description: Json, arrays: dict[str, Array], kinds: tuple[Column, ...]) -> TableEncoder:
    if "halves" in description:
        return JointEncoder(*(build_encoding(half, arrays, kinds) for half in description["halves"]))
    unnamed = PlainEncoder.kind if "plain" in description else FeatureEncoder.kind  # earlier models store no kind
    whole = _RESTORERS[description.get("kind", unnamed)](description, arrays, kinds)
    return WithoutLevels(whole, tuple(description["blanked"])) if "blanked" in description else whole
