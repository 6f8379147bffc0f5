defmodule Canter.Lowering.Reductions do
  @moduledoc false
  # Reductions, windows and sorts.
  import Canter.Lowering.Arrays
  alias Canter.HLO

  @reductions %{sum: "add", product: "multiply", reduce_max: "maximum", reduce_min: "minimum"}
  @tests %{all: "minimum", any: "maximum"}
  @windows %{
    window_sum: "add",
    window_product: "multiply",
    window_max: "maximum",
    window_min: "minimum"
  }
  @extremes %{argmax: "maximum", argmin: "minimum"}
  @choices %{window_scatter_max: "GT", window_scatter_min: "LT"}

  @spec ops() :: [atom()]
  def ops do
    Enum.flat_map([@reductions, @tests, @windows, @extremes, @choices], &Map.keys/1) ++
      ~w(reduce window_reduce sort argsort)a
  end

  @spec lower(atom(), HLO.spec(), [term()]) :: HLO.t()
  def lower(op, {type, shape}, [x, options]) when is_map_key(@reductions, op),
    do:
      x
      |> convert(type)
      |> reduce(@reductions[op], options[:axes] || axes(x.shape))
      |> reshape(shape)

  def lower(op, {type, shape}, [x, options]) when is_map_key(@tests, op) do
    flags = convert(truth(x), type)
    flags |> reduce(@tests[op], options[:axes] || axes(x.shape)) |> reshape(shape)
  end

  def lower(:reduce, {type, shape}, [x, initial, options, function]) do
    axes = options[:axes] || axes(x.shape)
    reshape(reduce(convert(x, type), convert(initial, type), folding(function), axes), shape)
  end

  def lower(op, {type, _} = spec, [x, window, options]) when is_map_key(@windows, op),
    do: reduce_windows(spec, x, identity(@windows[op], type), @windows[op], window, options)

  def lower(:window_reduce, spec, [x, initial, window, options, function]),
    do: reduce_windows(spec, x, initial, folding(function), window, options)

  # Of equal elements, the last is chosen.
  def lower(op, {type, _} = spec, [x, source, initial, window, options])
      when is_map_key(@choices, op) do
    work = Nx.Type.merge(x.type, type)
    operands = Enum.map([x, source, initial], &convert(&1, work))
    regions = [combiner(work, &compare(&1, @choices[op], &2)), combiner(work, "add")]

    scattered =
      HLO.op("select_and_scatter", operands, {work, x.shape}, window(window, options), regions)

    fit(scattered, spec)
  end

  def lower(op, {type, shape}, [x, options]) when is_map_key(@extremes, op) do
    x = if options[:axis], do: x, else: reshape(x, [Enum.product(x.shape)])
    place = find_extreme(x, options[:axis] || 0, @extremes[op], options[:tie_break])
    place |> convert(type) |> reshape(shape)
  end

  def lower(:sort, _spec, [x, options]), do: hd(sort([x], options))

  def lower(:argsort, {type, shape}, [x, options]),
    do: [x, iota(shape, options[:axis])] |> sort(options) |> List.last() |> convert(type)

  # The key by which a total order has every NaN last, and the zeros equal.
  defp sort_key(%{type: {kind, _}} = x) when kind in [:s, :u], do: x

  defp sort_key(x) do
    zero = like(x, 0)
    select(is_nan(x), like(x, :nan), select(compare(x, "EQ", zero), zero, x))
  end

  defp sort([keys | _] = operands, options) do
    direction = if options[:direction] == :desc, do: "GT", else: "LT"

    total =
      if Nx.Type.float?(keys.type), do: [compare_type: HLO.enum("comparison_type", "TOTALORDER")]

    specs = Enum.flat_map(operands, &[{&1.type, []}, {&1.type, []}])

    comparator =
      HLO.region(specs, fn [a, b | _] ->
        [compare(sort_key(a), direction, sort_key(b), total || [])]
      end)

    attributes = [dimension: options[:axis], is_stable: true]
    HLO.ops("sort", operands, Enum.map(operands, &HLO.spec/1), attributes, [comparator])
  end

  # Nx's function takes the element before the accumulator.
  defp folding(function), do: fn total, x -> convert(function.([x, total]), total.type) end

  defp reduce_windows({type, _} = spec, x, initial, combine, window, options) do
    attributes = [window_dilations: options[:window_dilations]] ++ window(window, options)
    operands = [convert(x, type), convert(initial, type)]
    HLO.op("reduce_window", operands, spec, attributes, [combiner(type, combine)])
  end

  defp window(sizes, options) do
    [
      window_dimensions: Tuple.to_list(sizes),
      window_strides: options[:strides],
      padding: HLO.pairs(options[:padding])
    ]
  end

  # A NaN is beyond every number, and as in Nx's own back end, the last one is chosen.
  defp find_extreme(x, axis, name, tie_break) do
    extreme = x |> reduce(name, [axis]) |> broadcast(x.shape, axes(x.shape) -- [axis])
    places = iota(x.shape, axis)
    is_extreme = compare(x, "EQ", extreme)

    if tie_break == :high do
      reduce(select(map("or", [is_extreme, is_nan(x)]), places, like(places, 0)), "maximum", [
        axis
      ])
    else
      # The complement of a NaN's place is below every other place.
      ranks = select(is_extreme, places, like(places, Enum.at(x.shape, axis)))
      least = reduce(select(is_nan(x), map("not", [places]), ranks), "minimum", [axis])
      map("maximum", [least, map("not", [least])])
    end
  end
end
