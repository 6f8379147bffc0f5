defmodule Canter.Lowering.Blocks do
  @moduledoc false
  # The blocks for which Canter has something faster than Nx's own definition.
  import Canter.Lowering.Arrays
  alias Canter.HLO
  alias Nx.Block

  @scans %{
    Block.CumulativeSum => "add",
    Block.CumulativeProduct => "multiply",
    Block.CumulativeMin => "minimum",
    Block.CumulativeMax => "maximum"
  }

  # Gives nil for any other.
  @spec lower(struct(), [HLO.spec()], [HLO.t()]) :: [HLO.t()] | nil
  def lower(%name{axis: axis, reverse: reverse}, [{type, shape}], [x])
      when is_map_key(@scans, name) do
    size = Enum.at(shape, axis)

    along = fn there, elsewhere ->
      for i <- axes(shape), do: if(i == axis, do: there, else: elsewhere)
    end

    edges = if reverse, do: {0, size - 1}, else: {size - 1, 0}
    window = [window_dimensions: along.(size, 1), padding: HLO.pairs(along.(edges, {0, 0}))]
    operands = [convert(x, type), identity(@scans[name], type)]
    HLO.ops("reduce_window", operands, [{type, shape}], window, [combiner(type, @scans[name])])
  end

  def lower(%Block.TopK{k: k}, specs, [%{type: {kind, _}} = x]) when kind != :c do
    # In a total order, a NaN with its sign set would come last.
    x = if kind in [:s, :u], do: x, else: select(is_nan(x), like(x, :nan), x)
    HLO.ops("chlo.top_k", [x], specs, k: k)
  end

  def lower(%Block.LinAlg.Cholesky{}, [{type, _} = spec], [a]),
    do: [triangle(HLO.op("cholesky", [convert(a, type)], spec, lower: true), "GE")]

  def lower(%Block.LinAlg.QR{}, [{{:f, bits} = type, q_shape}, {_, r_shape}], [a])
      when bits >= 32 do
    {batch, [rows, columns]} = Enum.split(a.shape, -2)
    specs = [{type, a.shape}, {type, batch ++ [min(rows, columns)]}]

    [packed, scales] =
      HLO.ops("custom_call", [convert(a, type)], specs, call_target_name: ~s("Qr"))

    target = [call_target_name: ~s("ProductOfElementaryHouseholderReflectors")]
    q = HLO.op("custom_call", [resize(packed, q_shape), scales], {type, q_shape}, target)

    signs = reflection_signs(packed, scales, q_shape)
    leading = axes(batch)
    q = map("multiply", [q, broadcast(signs, q_shape, leading ++ [length(batch) + 1])])

    r =
      map("multiply", [
        resize(packed, r_shape),
        broadcast(signs, r_shape, leading ++ [length(batch)])
      ])

    [q, triangle(r, "LE")]
  end

  def lower(_block, _specs, _operands), do: nil

  # Nx reflects each column to a positive diagonal element, and LAPACK away from the one that is
  # there. These turn the columns of LAPACK's Q into Nx's, and keep its determinant.
  defp reflection_signs(packed, scales, q_shape) do
    {batch, [rows, columns]} = Enum.split(q_shape, -2)
    last = length(batch)
    square = resize(packed, scales.shape ++ [List.last(scales.shape)])
    diagonal = reduce(triangle(square, "EQ"), "add", [last + 1])
    is_turned = map("and", [truth(scales), compare(diagonal, "LT", like(diagonal, 0))])
    turned = is_turned |> convert(scales.type) |> resize(batch ++ [columns]) |> truth()
    spec = {scales.type, turned.shape}
    signs = select(turned, full(-1, spec), full(1, spec))

    if rows == columns do
      places = iota(signs.shape, last)
      parity = signs |> reduce("multiply", [last]) |> broadcast(signs.shape, axes(batch))
      select(compare(places, "EQ", like(places, columns - 1)), parity, signs)
    else
      signs
    end
  end

  # Zeros where the row does not compare so with the column.
  defp triangle(x, direction) do
    [row, column] = for axis <- Enum.take(axes(x.shape), -2), do: iota(x.shape, axis)
    select(compare(row, direction, column), x, like(x, 0))
  end
end
