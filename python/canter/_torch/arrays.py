"""Array operations that several lowerings share."""

import math
from collections.abc import Iterable, Mapping, Sequence

import torch

from canter._torch.hlo import Builder, Number, Operand, Shape, Type, Value, broadcast_shape, ints, pairs, record
from canter._torch.sizes import Size, bounds, is_static, same


def working_type(dtype: torch.dtype) -> torch.dtype:
    """What PyTorch computes in: floats narrower than f32 are widened, and rounded once at the end."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def widen(x: Value) -> Value:
    return x.to(working_type(x.dtype))


def index_type(count: int) -> torch.dtype:
    return torch.int32 if bounds(count)[1] < 2**31 else torch.int64


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def at_least_1d(x: Value) -> Value:
    return x.reshape(x.shape or (1,))


def flatten(x: Value) -> Value:
    return x.reshape((x.size,))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def move_axes(x: Value, sources: Sequence[int], destination: int) -> Value:
    """Brings the axes `sources` together, the first of them at `destination`."""
    rest = [axis for axis in range(x.rank) if axis not in sources]
    return x.permute([*rest[:destination], *sources, *rest[destination:]])


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    return parts[0].builder.op("concatenate", parts, shape, parts[0].dtype, f"dimension = {axis} : i64")


def stack_last(parts: Sequence[Value]) -> Value:
    return concatenate([x.reshape((*x.shape, 1)) for x in parts], parts[0].rank)


def stored(x: Value) -> Value:
    """The same array, laid out in memory as it is shaped, and not computed where it is used."""
    return x.builder.op("optimization_barrier", [x], *x.type)


def make_complex(real: Value, imaginary: Value) -> Value:
    operands = real.builder.align(real, imaginary)
    return real.builder.op("complex", operands, operands[0].shape, real.dtype.to_complex())


def conjugate(x: Value) -> Value:
    return make_complex(x.apply("real"), -x.apply("imag")) if x.dtype.is_complex else x


def identity(combiner: str, dtype: torch.dtype) -> Number:
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    if dtype == torch.bool:
        return combiner == "minimum"
    if dtype.is_floating_point:
        return math.inf if combiner == "minimum" else -math.inf
    return torch.iinfo(dtype).max if combiner == "minimum" else torch.iinfo(dtype).min


def _combining(builder: Builder, combiner: str | None, dtype: torch.dtype) -> str:
    """A region that applies a binary op, or without one keeps the newer element."""
    return builder.region([Type((), dtype)] * 2, lambda a, b: [builder.elementwise(combiner, a, b) if combiner else b])


def reduce(x: Value, combiner: str, axes: Iterable[int], *, keep: bool = False) -> Value:
    axes = sorted(axes)
    if not axes:
        return x
    operands = [x, x.builder.value(identity(combiner, x.dtype), x.dtype)]
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    region = _combining(x.builder, combiner, x.dtype)
    result = x.builder.op("reduce", operands, shape, x.dtype, f"dimensions = {ints(axes)}", region)
    return result.reshape(1 if axis in axes else size for axis, size in enumerate(x.shape)) if keep else result


def far_padding(length: int, low: int, reach: int, stride: int, windows: int) -> int:
    """What to put after `length` elements, with `low` before them, so that they hold so many windows."""
    exact = (windows - 1) * stride + reach - low - length
    if isinstance(exact, Size):  # It varies with the length, but some more would make no further window.
        fitting = (
            high for high in (low, low + stride - 1) if same((low + length + high - reach) // stride + 1, windows)
        )
        return next(fitting, exact)
    return exact


def window_attributes(
    window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Sequence[tuple[int, int]]
) -> str:
    return (
        f"window_dimensions = {ints(window)}, window_strides = {ints(strides)}, "
        f"window_dilations = {ints(dilations)}, padding = {pairs(padding)}"
    )


def reduce_windows(x: Value, combiner: str, shape: Shape, attributes: str) -> Value:
    operands = [x, x.builder.value(identity(combiner, x.dtype), x.dtype)]
    return x.builder.op("reduce_window", operands, shape, x.dtype, attributes, _combining(x.builder, combiner, x.dtype))


def scan(x: Value, combiner: str, axis: int) -> Value:
    if x.rank == 0 or x.size == 0:
        return x
    ones, length = [1] * x.rank, x.shape[axis]
    padding = [(length - 1 if other == axis else 0, 0) for other in range(x.rank)]
    window, builder = replaced(ones, axis, length), x.builder
    if is_static(window):
        return reduce_windows(x, combiner, x.shape, window_attributes(window, ones, ones, padding))
    edges = builder.sizes([edge for pair in padding for edge in pair]).reshape((x.rank, 2))
    operands = [x, builder.value(identity(combiner, x.dtype), x.dtype), *map(builder.sizes, (window, ones, ones, ones))]
    called = builder.function([Type((), x.dtype)] * 2, lambda a, b: [builder.elementwise(combiner, a, b)])
    attributes = f'call_target_name = "stablehlo.dynamic_reduce_window", called_computations = [{called}]'
    return builder.op("custom_call", [*operands, edges], *x.type, attributes)


def dot(a: Value, b: Value, a_axis: int, b_axis: int, batch: int = 0, dtype: torch.dtype | None = None) -> Value:
    """Contracts one axis of each. The first `batch` axes are shared. The result is in the working type."""
    a_axis, b_axis = a_axis % a.rank, b_axis % b.rank
    numbers = record(
        "dot",
        lhs_batching_dimensions=range(batch),
        rhs_batching_dimensions=range(batch),
        lhs_contracting_dimensions=[a_axis],
        rhs_contracting_dimensions=[b_axis],
    )
    shape = replaced(a.shape, a_axis) + replaced(b.shape, b_axis)[batch:]
    dtype = dtype or working_type(a.dtype)
    return a.builder.op("dot_general", [a, b], shape, dtype, f"dot_dimension_numbers = {numbers}")


def _starts(x: Value, axis: int, start: Operand) -> list[Value]:
    return [x.builder.value(start if other == axis else 0, torch.int64) for other in range(x.rank)]


def read_block(x: Value, axis: int, start: Operand, length: int) -> Value:
    shape = replaced(x.shape, axis, length)
    if not is_static(shape):
        starts, steps = x.builder.sizes(_starts(x, axis, start)), x.builder.sizes([1] * x.rank)
        return x.builder.op("real_dynamic_slice", [x, starts, starts + x.builder.sizes(shape), steps], shape, x.dtype)
    return x.builder.op("dynamic_slice", [x, *_starts(x, axis, start)], shape, x.dtype, f"slice_sizes = {ints(shape)}")


def read_blocks(x: Value, axis: int, starts: Value, length: int) -> Value:
    """A block for each of a list of starts, along a new first axis."""
    sizes = replaced(x.shape, axis, length)
    fields = {"offset_dims": range(1, x.rank + 1), "start_index_map": (axis,)}
    return _gather(x, stack_last([starts.to(index_type(x.size))]), (starts.size, *sizes), sizes, fields)


def write_block(x: Value, axis: int, start: Operand, block: Value) -> Value:
    return x.builder.op("dynamic_update_slice", [x, block, *_starts(x, axis, start)], *x.type)


class Selection:
    """The elements that NumPy's advanced indexing picks with an index, in range, for each of some axes."""

    def __init__(self, x: Value, indices: Mapping[int, Value]) -> None:
        self.x, self.axes = x, sorted(indices)
        common = broadcast_shape(index.shape for index in indices.values())
        self.indices = stack_last([indices[axis].to(index_type(x.size)).expand(common) for axis in self.axes])
        adjacent = self.axes[-1] - self.axes[0] < len(self.axes)
        first = self.axes[0] if adjacent else 0
        rest = tuple(size for axis, size in enumerate(x.shape) if axis not in indices)
        self.shape = rest[:first] + common + rest[first:]
        self.whole = [axis for axis in range(len(self.shape)) if not first <= axis < first + len(common)]

    def read(self) -> Value:
        sizes = [1 if axis in self.axes else size for axis, size in enumerate(self.x.shape)]
        fields = {"offset_dims": self.whole, "collapsed_slice_dims": self.axes, "start_index_map": self.axes}
        return _gather(self.x, self.indices, self.shape, sizes, fields)

    def write(self, updates: Operand, combiner: str | None = None) -> Value:
        """Updates at indices that are out of range are dropped."""
        fields = {
            "update_window_dims": self.whole,
            "inserted_window_dims": self.axes,
            "scatter_dims_to_operand_dims": self.axes,
        }
        updates = self.x.builder.value(updates, self.x.dtype).expand(self.shape)
        return _scatter(self.x, self.indices, updates, combiner, fields)


def take(x: Value, axis: int, index: Value) -> Value:
    return Selection(x, {axis: index}).read()


def take_along(x: Value, axis: int, index: Value) -> Value:
    """The index has the shape of `x`, except along the axis."""
    others = replaced(range(x.rank), axis)
    fields = {
        "collapsed_slice_dims": (axis,),
        "operand_batching_dims": others,
        "start_indices_batching_dims": others,
        "start_index_map": (axis,),
    }
    return _gather(x, stack_last([index.to(index_type(x.size))]), index.shape, [1] * x.rank, fields)


def put_along(x: Value, axis: int, index: Value, updates: Value, combiner: str | None) -> Value:
    others = replaced(range(x.rank), axis)
    fields = {
        "inserted_window_dims": (axis,),
        "input_batching_dims": others,
        "scatter_indices_batching_dims": others,
        "scatter_dims_to_operand_dims": (axis,),
    }
    return _scatter(x, stack_last([index.to(index_type(x.size))]), updates, combiner, fields)


def _gather(x: Value, indices: Value, shape: Shape, sizes: Sequence[int], fields: Mapping[str, Sequence[int]]) -> Value:
    if x.size == 0:
        return x.builder.value(0, x.dtype).expand(shape)
    numbers = record("gather", **fields, index_vector_dim=indices.rank - 1)
    if not is_static(sizes):
        operands = [x, indices, x.builder.sizes(sizes)]
        return x.builder.op("dynamic_gather", operands, shape, x.dtype, f"dimension_numbers = {numbers}")
    return x.builder.op(
        "gather", [x, indices], shape, x.dtype, f"dimension_numbers = {numbers}, slice_sizes = {ints(sizes)}"
    )


def _scatter(
    x: Value, indices: Value, updates: Value, combiner: str | None, fields: Mapping[str, Sequence[int]]
) -> Value:
    if x.size == 0 or updates.size == 0:
        return x
    attributes = f"scatter_dimension_numbers = {record('scatter', **fields, index_vector_dim=indices.rank - 1)}"
    return x.builder.op("scatter", [x, indices, updates], *x.type, attributes, _combining(x.builder, combiner, x.dtype))
