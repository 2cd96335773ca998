"""Building an ONNX graph with Python's operators, as one would write NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.matrix import Matrix, to_dense

_FILE_BYTES = 2**31 - 2**24  # what protobuf can hold, less room for the nodes
_PREFIX = "kernmill/"  # of inner names, so that none is a column's


def element_type(dtype: DTypeLike) -> int:
    return TensorProto.STRING if np.dtype(dtype).kind in "OU" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def described(name: str, dtype: DTypeLike, shape: Sequence[int | str] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers, self._bytes = itertools.count(), 0

    def new_value(self) -> Value:
        return Value(self, f"{_PREFIX}{next(self._numbers)}")

    def check_room(self, entries: int) -> None:
        if self._bytes + 8 * entries > _FILE_BYTES:
            raise InputError(
                "this model would take over 2 GiB with its rows dense, which an ONNX file cannot hold. "
                "Serve it with kernmill.load, or train a smaller one, such as --method logistic."
            )

    def dense(self, matrix: Matrix) -> Array:
        self.check_room(matrix.shape[0] * matrix.shape[1])
        return to_dense(matrix).astype(np.float64)

    def constant(self, values: Any) -> Value:
        """Numbers become float64 or int64."""
        array, result = np.asarray(values), self.new_value()
        self.check_room(array.size)
        array = array.astype({"f": np.float64, "i": np.int64, "u": np.int64, "b": bool}.get(array.dtype.kind, object))
        self._bytes += array.nbytes
        self.constants.append(numpy_helper.from_array(array, result.name))
        return result

    def node(self, operator: str, inputs: Sequence[Any], outputs: int, **attributes: Any) -> list[Value]:
        names = [
            "" if value is None else value.name if isinstance(value, Value) else self.constant(value).name
            for value in inputs
        ]
        results = [self.new_value() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, [value.name for value in results], **attributes))
        return results

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(operator, inputs, 1, **attributes)[0]

    def side_by_side(self, parts: Sequence[Value]) -> Value:
        return self.apply("Concat", *parts, axis=1)

    def stacked_loop(self, count: Value, body: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """Each float64 result of body(0), ..., body(count − 1), stacked along a new first axis."""
        outer, self.nodes = self.nodes, []
        turn, goes_on = self.new_value(), self.new_value()
        results = [value.then("Identity") for value in (goes_on, *body(turn))]
        inputs = [described(turn.name, np.int64, ()), described(goes_on.name, bool, ())]
        outputs = [described(results[0].name, bool, ()), *(described(value.name, float, None) for value in results[1:])]
        inner, self.nodes = helper.make_graph(self.nodes, turn.name, inputs, outputs), outer
        return self.node("Loop", [count, None], len(results) - 1, body=inner)


def _operator(name: str, is_reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(value: Value, other: Any) -> Value:
        return value.graph.apply(name, other, value) if is_reflected else value.then(name, other)

    return method


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. ONNX converts no types, so write 1.0 beside floats. Reductions keep their axis."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # so that NumPy leaves `array + value` to us
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", is_reflected=True)
    __matmul__ = _operator("MatMul")
    __gt__, __ge__, __lt__ = _operator("Greater"), _operator("GreaterOrEqual"), _operator("Less")
    __and__, __or__ = _operator("And"), _operator("Or")
    equals, at_least, at_most = _operator("Equal"), _operator("Max"), _operator("Min")

    def __neg__(self) -> Value:
        return self.then("Neg")

    def then(self, operator: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.apply(operator, self, *others, **attributes)

    def astype(self, dtype: DTypeLike) -> Value:
        return self.then("Cast", to=element_type(dtype))

    def choose(self, if_true: Any, otherwise: Any) -> Value:
        return self.then("Where", if_true, otherwise)

    def clip(self, low: Any, high: Any) -> Value:
        return self.at_least(low).at_most(high)

    def take(self, positions: Any, axis: int = 1) -> Value:
        return self.then("Gather", positions, axis=axis)

    def rows_between(self, start: Any, stop: Any) -> Value:
        return self.then("Slice", start, stop)

    def reshape(self, *shape: int) -> Value:
        return self.then("Reshape", shape)

    def with_axis(self, axis: int) -> Value:
        return self.then("Unsqueeze", [axis])

    def row_count(self) -> Value:
        return self.then("Shape").take(0, axis=0)

    def sum(self, axis: int = 1, keepdims: bool = True) -> Value:
        return self.then("ReduceSum", [axis], keepdims=int(keepdims))

    def max(self, axis: int = 1, keepdims: bool = True) -> Value:
        return self.then("ReduceMax", [axis], keepdims=int(keepdims))

    def argmax(self) -> Value:
        """A column. A tie goes to the first."""
        return self.then("ArgMax", axis=1)

    def is_first_largest(self, width: int) -> Value:
        return self.argmax().equals(np.arange(width))

    def is_among_largest(self, count: int) -> Value:
        _, indices = self.graph.node("TopK", [self, [count]], 2)
        return (self * 0.0).then("ScatterElements", indices, indices.astype(float) + 1.0, axis=1) > 0.0

    def trimmed(self) -> Value:
        """A column of strings, without blanks at their ends."""
        # Splitting no times only trims. The row of one letter keeps the result one wide where all the others are empty.
        padded = self.graph.apply("Concat", [["x"]], self, axis=0)
        pieces, _ = self.graph.node("StringSplit", [padded], 2, maxsplit=0)
        return pieces.reshape(-1, 1).rows_between([1], [2**62])

    def looked_up(self, table: dict[str, int]) -> Value:
        """For strings. 0 for what the table lacks."""
        entries = {"keys_strings": list(table), "values_int64s": list(table.values())}
        return self.then("LabelEncoder", domain="ai.onnx.ml", default_int64=0, **entries)

    def sigmoid(self) -> Value:
        return 1.0 / (1.0 + (-self).then("Exp"))

    def softmax(self) -> Value:
        return self.then("Softmax", axis=1)
