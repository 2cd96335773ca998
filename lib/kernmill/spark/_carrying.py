"""A column through a pandas UDF, so that it arrives as the very Arrow array that a fit gets from Spark.

pandas would drop a zone, overflow after the year 2262, and round long numbers. Such values travel as text.
"""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kernmill.spark._frames import quoted_column


def session_zone(frame: DataFrame) -> str:
    return str(frame.sparkSession.conf.get("spark.sql.session.timeZone"))


@dataclass(frozen=True)
class Carrier:
    """`own_type` is Arrow's, for a column that travels as text."""

    name: str
    own_type: pa.DataType | None

    @staticmethod
    def of(frame: DataFrame, name: str) -> Carrier:
        kind = frame.schema[name].dataType
        if isinstance(kind, T.TimestampType):
            return Carrier(name, pa.timestamp("us", session_zone(frame)))
        if isinstance(kind, T.DecimalType):
            return Carrier(name, pa.decimal128(kind.precision, kind.scale))
        as_text: dict[type, pa.DataType] = {
            T.TimestampNTZType: pa.timestamp("us"),
            T.DateType: pa.date32(),
            T.LongType: pa.int64(),
        }
        return Carrier(name, as_text.get(type(kind)))

    def sent(self, frame: DataFrame) -> Column:
        own, kind = quoted_column(self.name), frame.schema[self.name].dataType
        if isinstance(kind, T.UserDefinedType):
            return F.when(own.isNotNull(), vector_to_array(own))
        if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType):
            return own.cast("array<double>")
        if isinstance(kind, T.TimestampType):
            own = F.unix_micros(own)
        return own if self.own_type is None else own.cast("string")

    def received(self, column: pa.Array) -> pa.Array:
        if self.own_type is None:
            return column
        text, has_zone = column.cast(pa.string()), pa.types.is_timestamp(self.own_type) and self.own_type.tz
        return (text.cast(pa.int64()) if has_zone else text).cast(self.own_type)
