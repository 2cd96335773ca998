"""LLVM's portable vector instructions, for the innermost blocks: numba will not keep accumulators in registers.

The code that uses `Vectors` does not compute. It runs once, while numba compiles, and emits instructions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from kernmill.core.errors import warn
from kernmill.core.jit import CPU_FEATURES


def _block_shape() -> tuple[int, int]:
    """Lanes a vector and vectors a panel, to suit the 32 registers of AVX-512 and NEON, or the 16 of AVX.

    numba's cache is keyed by these same features, so compiled code always matches the sizes.
    """
    if "+avx512f" in CPU_FEATURES.split(","):
        return 16, 4
    if "+avx" in CPU_FEATURES.split(","):
        return 8, 2
    return 4, 4


LANES, VECTORS = _block_shape()
PANEL = LANES * VECTORS  # queries that one block works on

INDEX = ir.IntType(64)


def compiles(trial: Callable[[], None], purpose: str) -> bool:
    """Whether a vector block can be used here. If not, the caller takes a slower way to the same results.

    `trial` calls it on empty arrays of the real types, and so only does early what the first real call would do.
    """
    try:
        trial()
    except Exception as error:  # numba and llvmlite have no common class for their failures
        warn(
            f"the vector instructions for {purpose} did not compile ({type(error).__name__}), so slower loops are "
            "used. The results are the same. Check that the versions of numba and llvmlite are supported."
        )
        return False
    return True


@dataclass(frozen=True)
class ArrayArgument:
    """A contiguous array as emitted code sees it."""

    data: ir.Value
    shape: list[ir.Value]


def array_arguments(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> list[ArrayArgument]:
    """`values` are an intrinsic's first arguments, all of them arrays."""
    arguments = []
    for array_type, value in zip(signature.args, values, strict=False):
        array = context.make_array(array_type)(context, builder, value)
        arguments.append(ArrayArgument(array.data, cgutils.unpack_tuple(builder, array.shape)))
    return arguments


class Vectors:
    """The few operations that the blocks need, on vectors of one type. Offsets count elements from the first."""

    def __init__(self, builder: ir.IRBuilder, element: ir.Type, lanes: int = LANES) -> None:
        self.builder, self.lanes = builder, lanes
        self.type = ir.VectorType(element, lanes)

    def constant(self, value: float) -> ir.Value:
        return self.type([float(value)] * self.lanes)

    def _address(self, array: ArrayArgument, offset: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(array.data, [offset]), self.type.as_pointer())

    def load(self, array: ArrayArgument, offset: ir.Value) -> ir.Value:
        return self.builder.load(self._address(array, offset), align=4)

    def store(self, vector: ir.Value, array: ArrayArgument, offset: ir.Value) -> None:
        self.builder.store(vector, self._address(array, offset), align=4)

    def add_to(self, array: ArrayArgument, offset: ir.Value, vector: ir.Value) -> None:
        self.store(self.builder.fadd(self.load(array, offset), vector), array, offset)

    def across_panel(self, offset: ir.Value) -> list[ir.Value]:
        """The offset of each vector of the panel that starts here."""
        return [self.builder.add(offset, INDEX(vector * self.lanes)) for vector in range(VECTORS)]

    def load_panel(self, panels: ArrayArgument, feature: ir.Value, first_query: int = 0) -> list[ir.Value]:
        """One feature of VECTORS vectors of the queries in a features × PANEL array."""
        start = self.builder.add(self.builder.mul(feature, INDEX(PANEL)), INDEX(first_query))
        return [self.load(panels, offset) for offset in self.across_panel(start)]

    def broadcast(self, array: ArrayArgument, offset: ir.Value) -> ir.Value:
        """One element in every lane."""
        element = self.builder.load(self.builder.gep(array.data, [offset]))
        blank = self.type(ir.Undefined)
        in_first_lane = self.builder.insert_element(blank, element, ir.IntType(32)(0))
        return self.builder.shuffle_vector(in_first_lane, blank, ir.VectorType(ir.IntType(32), self.lanes)(None))

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """a·b + c, in one instruction where the processor has it."""
        return self.builder.fadd(self.builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    def absolute(self, vector: ir.Value) -> ir.Value:
        """Of float32 values: without their sign bits."""
        integers = ir.VectorType(ir.IntType(32), self.lanes)
        bits = self.builder.and_(self.builder.bitcast(vector, integers), integers([2**31 - 1] * self.lanes))
        return self.builder.bitcast(bits, self.type)

    def at_least(self, vector: ir.Value, bound: float) -> ir.Value:
        limit = self.constant(bound)
        return self.builder.select(self.builder.fcmp_ordered(">", vector, limit), vector, limit)

    def at_most(self, vector: ir.Value, bound: float) -> ir.Value:
        limit = self.constant(bound)
        return self.builder.select(self.builder.fcmp_ordered("<", vector, limit), vector, limit)

    def accumulators(self) -> list[ir.Value]:
        """A panel of variables that start at 0, which LLVM keeps in registers."""
        return [cgutils.alloca_once_value(self.builder, self.constant(0)) for _ in range(VECTORS)]

    def accumulate(self, accumulators: list[ir.Value], factor: ir.Value, panel: list[ir.Value]) -> None:
        """accumulators += factor · panel."""
        for accumulator, vector in zip(accumulators, panel, strict=True):
            self.builder.store(self.multiply_add(factor, vector, self.builder.load(accumulator)), accumulator)
