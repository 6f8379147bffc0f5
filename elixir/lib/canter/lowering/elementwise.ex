defmodule Canter.Lowering.Elementwise do
  @moduledoc false
  # Nx's operands broadcast and promote by themselves, and its booleans are u8.
  import Canter.Lowering.Arrays
  alias Canter.HLO

  @same_name ~w(add subtract multiply divide remainder atan2 negate sqrt rsqrt cbrt log tan tanh floor
                ceil count_leading_zeros)a
  @in_chlo ~w(acos acosh asin asinh atan atanh cosh sinh erf erfc erf_inv)a

  @names Map.new(@same_name, &{&1, Atom.to_string(&1)})
         |> Map.merge(Map.new(@in_chlo, &{&1, "chlo.#{&1}"}))
         |> Map.merge(%{
           pow: "power",
           quotient: "divide",
           min: "minimum",
           max: "maximum",
           bitwise_and: "and",
           bitwise_or: "or",
           bitwise_xor: "xor",
           bitwise_not: "not",
           left_shift: "shift_left",
           population_count: "popcnt",
           exp: "exponential",
           expm1: "exponential_minus_one",
           log1p: "log_plus_one",
           sigmoid: "logistic",
           sin: "sine",
           cos: "cosine",
           round: "round_nearest_afz"
         })

  @directions %{
    equal: "EQ",
    not_equal: "NE",
    less: "LT",
    less_equal: "LE",
    greater: "GT",
    greater_equal: "GE"
  }

  @take_accuracy ~w(cbrt cos exp expm1 log log1p rsqrt sigmoid sin tan tanh)a
  @highest "#stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>"

  @logical %{logical_and: "and", logical_or: "or", logical_xor: "xor"}

  @spec ops() :: [atom()]
  def ops do
    Enum.flat_map([@names, @directions, @logical], &Map.keys/1) ++
      ~w(right_shift abs sign real imag conjugate is_nan is_infinity as_type bitcast select clip)a
  end

  @spec lower(atom(), HLO.spec(), [HLO.t()]) :: HLO.t()
  def lower(op, {_, shape} = spec, [x]) when op in @take_accuracy do
    attributes = if small?(shape), do: [result_accuracy: @highest], else: []
    HLO.op(@names[op], [fit(x, spec)], spec, attributes)
  end

  def lower(op, spec, operands) when is_map_key(@names, op),
    do: map(@names[op], Enum.map(operands, &fit(&1, spec)))

  def lower(op, {type, shape}, [a, b]) when is_map_key(@directions, op) do
    spec = {Nx.Type.merge(a.type, b.type), shape}
    convert(compare(fit(a, spec), @directions[op], fit(b, spec)), type)
  end

  def lower(op, {type, shape}, operands) when is_map_key(@logical, op),
    do: convert(map(@logical[op], Enum.map(operands, &fit(truth(&1), {:pred, shape}))), type)

  def lower(:right_shift, {{kind, _}, _} = spec, operands) do
    name = if kind == :s, do: "shift_right_arithmetic", else: "shift_right_logical"
    map(name, Enum.map(operands, &fit(&1, spec)))
  end

  def lower(:abs, _spec, [%{type: {:u, _}} = x]), do: x
  def lower(:sign, _spec, [%{type: {:u, _}} = x]), do: convert(truth(x), x.type)

  def lower(op, spec, [x]) when op in [:abs, :sign, :real, :imag],
    do: HLO.op(Atom.to_string(op), [x], spec)

  def lower(:conjugate, {type, _}, [x]), do: conjugate(convert(x, type))
  def lower(:is_nan, {type, _}, [x]), do: convert(is_nan(x), type)
  def lower(:is_infinity, {type, _}, [x]), do: convert(is_infinite(x), type)
  def lower(:as_type, {type, _}, [x]), do: convert(x, type)
  def lower(:bitcast, spec, [x]), do: HLO.op("bitcast_convert", [x], spec)

  def lower(:select, {_, shape} = spec, [condition, a, b]),
    do: select(fit(truth(condition), {:pred, shape}), fit(a, spec), fit(b, spec))

  def lower(:clip, spec, [x, low, high]),
    do: map("clamp", Enum.map([low, x, high], &fit(&1, spec)))

  defp is_infinite(%{type: {:c, _}} = x),
    do: map("or", [is_infinite(part("real", x)), is_infinite(part("imag", x))])

  defp is_infinite(x) do
    wide = convert(x, Nx.Type.merge(x.type, {:f, 32}))
    compare(map("abs", [wide]), "EQ", like(wide, :infinity))
  end
end
