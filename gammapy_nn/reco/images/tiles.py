"""A block of numbers that numba keeps in vector registers.

A matrix product runs near the processor's peak only if its sums never leave the registers, and
the compiler does not arrange that for plain loops. The code is portable: LLVM splits each row into
whatever vectors the processor has. Arrays are contiguous, numbers float32; offsets count elements
from their start, and nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its type hints count the typing context as an argument

# Eight rows overflow the 16 registers of AVX2. numba's cache is keyed by these same features.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
ROWS, LANES = 8 if "+avx512f" in _FEATURES else 6, 16
_ROW = ir.VectorType(ir.FloatType(), LANES)
_TILE = ir.ArrayType(_ROW, ROWS)


class TileType(types.Type):
    """numba's type of a tile."""

    def __init__(self) -> None:
        super().__init__(name="gammapy_nn.Tile")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile_type: TileType) -> None:
        super().__init__(manager, tile_type, _TILE)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _rows(context: Any, builder: Any, kind: Any, array: Any, start: Any, step: Any) -> list[Any]:
    offsets = [builder.add(start, builder.mul(step, step.type(i))) for i in range(ROWS)]
    return [_pointer(context, builder, kind, array, offset, _ROW) for offset in offsets]


@intrinsic
def load_tile(typing: Any, array: Any, start: Any, step: Any) -> Any:
    """The tile with ``array[start + i * step + j]`` at (i, j)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(at, align=4) for at in _rows(context, builder, array, *args)]
        return cgutils.pack_array(builder, rows)

    return TileType()(array, types.intp, types.intp), generate


@intrinsic
def store_tile(typing: Any, array: Any, start: Any, step: Any, tile: Any) -> Any:
    """The inverse of `load_tile`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for i, at in enumerate(_rows(context, builder, array, *args[:3])):
            builder.store(builder.extract_value(args[3], i), at, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, tile), generate


@intrinsic
def load_offsets(typing: Any, array: Any, start: Any) -> Any:
    """`ROWS` elements of an integer array, from ``start``, as a tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, array, args[0], args[1], kind))

    return types.UniTuple(array.dtype, ROWS)(array, types.intp), generate


@intrinsic
def add_outer(typing: Any, tile: Any, a: Any, rows: Any, shift: Any, b: Any, start: Any) -> Any:
    """The tile with ``a[rows[i] + shift] * b[start + j]`` added at (i, j). ``rows`` is a tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, a_, rows_, shift_, b_, start_ = args
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_ROW, [_ROW] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        right = builder.load(_pointer(context, builder, b, b_, start_, _ROW), align=4)
        first = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        for i, row in enumerate(cgutils.unpack_tuple(builder, rows_)):
            at = _pointer(context, builder, a, a_, builder.add(row, shift_), _ROW.element)
            left = builder.insert_element(_ROW(None), builder.load(at), ir.IntType(32)(0))
            left = builder.shuffle_vector(left, left, first)
            total = builder.call(fused, [left, right, builder.extract_value(result, i)])
            result = builder.insert_value(result, total, i)
        return result

    return tile(tile, a, types.UniTuple(types.intp, ROWS), types.intp, b, types.intp), generate
