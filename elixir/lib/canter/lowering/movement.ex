defmodule Canter.Lowering.Movement do
  @moduledoc false
  # Ops that make, move or pick elements.
  import Canter.Lowering.Arrays
  alias Canter.HLO

  @spec ops() :: [atom()]
  def ops do
    ~w(iota eye reshape squeeze broadcast transpose reverse pad concatenate stack slice put_slice
       gather indexed_add indexed_put)a
  end

  @spec lower(atom(), HLO.spec(), [term()]) :: HLO.t()
  def lower(:iota, {type, shape}, [nil]),
    do: [Enum.product(shape)] |> iota(0) |> convert(type) |> reshape(shape)

  def lower(:iota, {type, shape}, [axis]), do: convert(iota(shape, axis), type)

  def lower(:eye, {type, shape}, []) do
    [row, column] = Enum.take(axes(shape), -2)
    convert(compare(iota(shape, row), "EQ", iota(shape, column)), type)
  end

  def lower(op, {_, shape}, [x | _]) when op in [:reshape, :squeeze], do: reshape(x, shape)
  def lower(:broadcast, {_, shape}, [x, _shape, axes]), do: broadcast(x, shape, axes)
  def lower(:transpose, _spec, [x, order]), do: transpose(x, order)
  def lower(:reverse, _spec, [x, axes]), do: reverse(x, axes)

  def lower(:pad, {type, _} = spec, [x, filler, edges]) do
    HLO.op("pad", [convert(x, type), convert(filler, type)], spec,
      edge_padding_low: Enum.map(edges, &elem(&1, 0)),
      edge_padding_high: Enum.map(edges, &elem(&1, 1)),
      interior_padding: Enum.map(edges, &elem(&1, 2))
    )
  end

  def lower(:concatenate, {type, _} = spec, [parts, axis]),
    do: HLO.op("concatenate", Enum.map(parts, &convert(&1, type)), spec, dimension: axis)

  def lower(:stack, {_, shape} = spec, [parts, axis]) do
    slices = Enum.map(parts, &reshape(&1, List.replace_at(shape, axis, 1)))
    lower(:concatenate, spec, [slices, axis])
  end

  def lower(:slice, spec, [x, starts, lengths, strides]) do
    if Enum.all?(starts, &is_integer/1) do
      clamp = fn [start, length, size] -> start |> min(size - length) |> max(0) end
      starts = Enum.zip_with([starts, lengths, x.shape], clamp)
      limits = Enum.zip_with(starts, lengths, &+/2)
      HLO.op("slice", [x], spec, start_indices: starts, limit_indices: limits, strides: strides)
    else
      window =
        HLO.op("dynamic_slice", [x | alike(starts)], {x.type, lengths}, slice_sizes: lengths)

      lower(:slice, spec, [window, Enum.map(starts, fn _ -> 0 end), lengths, strides])
    end
  end

  def lower(:put_slice, {type, _} = spec, [x, starts, slice]),
    do:
      HLO.op(
        "dynamic_update_slice",
        [convert(x, type), convert(slice, type) | alike(starts)],
        spec
      )

  def lower(:gather, {_, shape} = spec, [x, indices, options]) do
    picked = options[:axes]
    batch_rank = length(indices.shape) - 1

    numbers =
      HLO.record("gather",
        offset_dims: Enum.drop(axes(shape), batch_rank),
        collapsed_slice_dims: Enum.sort(picked),
        start_index_map: picked,
        index_vector_dim: batch_rank
      )

    sizes = Enum.with_index(x.shape, fn size, axis -> if axis in picked, do: 1, else: size end)
    HLO.op("gather", [x, indices], spec, dimension_numbers: numbers, slice_sizes: sizes)
  end

  def lower(op, {type, _} = spec, [x, indices, updates, options])
      when op in [:indexed_add, :indexed_put] do
    picked = options[:axes]
    batch_rank = length(indices.shape) - 1

    numbers =
      HLO.record("scatter",
        update_window_dims: Enum.drop(axes(updates.shape), batch_rank),
        inserted_window_dims: Enum.sort(picked),
        scatter_dims_to_operand_dims: picked,
        index_vector_dim: batch_rank
      )

    combine = combiner(type, if(op == :indexed_add, do: "add", else: fn _old, new -> new end))
    operands = [convert(x, type), indices, convert(updates, type)]
    HLO.op("scatter", operands, spec, [scatter_dimension_numbers: numbers], [combine])
  end

  # StableHLO wants the starts in one type.
  defp alike(starts) do
    type = Enum.reduce(starts, {:s, 32}, &Nx.Type.merge(&1.type, &2))
    Enum.map(starts, &convert(&1, type))
  end
end
