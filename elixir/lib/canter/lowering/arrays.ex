defmodule Canter.Lowering.Arrays do
  @moduledoc false
  # The steps that many lowerings share.
  alias Canter.{HLO, Tensors}

  @spec full(number() | Complex.t() | atom(), HLO.spec()) :: HLO.t()
  def full(number, {type, shape}) do
    scalar = Nx.BinaryBackend.constant(Nx.template({}, whole_bytes(type)), number, [])
    scalar |> Nx.to_binary() |> HLO.constant({scalar.type, shape}) |> convert(type)
  end

  # On so few elements f64 costs next to nothing, and examples then print as on Nx's own back end.
  @spec small?([non_neg_integer()]) :: boolean()
  def small?(shape), do: Enum.product(shape) <= 256

  @spec like(HLO.t(), number() | atom()) :: HLO.t()
  def like(x, number), do: full(number, HLO.spec(x))

  @spec constant(Nx.Tensor.t()) :: HLO.t()
  def constant(tensor) do
    {type, shape} = Tensors.spec(tensor)

    tensor
    |> Nx.to_binary()
    |> Tensors.widen(type)
    |> HLO.constant({whole_bytes(type), shape})
    |> convert(type)
  end

  # The value that leaves any other unchanged under an op.
  @spec identity(String.t(), Nx.Type.t()) :: HLO.t()
  def identity("add", type), do: full(0, {type, []})
  def identity("multiply", type), do: full(1, {type, []})
  def identity("maximum", type), do: constant(Nx.Constants.min(type, backend: Nx.BinaryBackend))
  def identity("minimum", type), do: constant(Nx.Constants.max(type, backend: Nx.BinaryBackend))

  @spec iota(HLO.shape(), non_neg_integer()) :: HLO.t()
  def iota(shape, axis) do
    type = if Enum.at(shape, axis) > 0x7FFFFFFF, do: {:s, 64}, else: {:s, 32}
    HLO.op("iota", [], {type, shape}, iota_dimension: axis)
  end

  @spec convert(HLO.t(), HLO.element_type()) :: HLO.t()
  def convert(%{type: type} = x, type), do: x

  def convert(%{type: {:c, _}} = x, {kind, _} = type) when kind != :c,
    do: convert(part("real", x), type)

  def convert(x, type), do: HLO.op("convert", [x], {type, x.shape})

  # "real", "imag" or "abs" of a complex value.
  @spec part(String.t(), HLO.t()) :: HLO.t()
  def part(name, %{type: {:c, bits}} = x), do: HLO.op(name, [x], {{:f, div(bits, 2)}, x.shape})

  @spec broadcast(HLO.t(), HLO.shape(), [non_neg_integer()]) :: HLO.t()
  def broadcast(x, shape, axes),
    do: HLO.op("broadcast_in_dim", [x], {x.type, shape}, broadcast_dimensions: axes)

  # Converts, and broadcasts with the last axes aligned.
  @spec fit(HLO.t(), HLO.spec()) :: HLO.t()
  def fit(%{shape: shape} = x, {type, shape}), do: convert(x, type)

  def fit(x, {type, shape}),
    do: broadcast(convert(x, type), shape, Enum.take(axes(shape), -length(x.shape)))

  @spec reshape(HLO.t(), HLO.shape()) :: HLO.t()
  def reshape(%{shape: shape} = x, shape), do: x
  def reshape(x, shape), do: HLO.op("reshape", [x], {x.type, shape})

  @spec transpose(HLO.t(), [non_neg_integer()]) :: HLO.t()
  def transpose(x, order),
    do:
      HLO.op("transpose", [x], {x.type, Enum.map(order, &Enum.at(x.shape, &1))},
        permutation: order
      )

  @spec reverse(HLO.t(), [non_neg_integer()]) :: HLO.t()
  def reverse(x, axes), do: HLO.op("reverse", [x], HLO.spec(x), dimensions: axes)

  # Cuts each axis at its end, or fills it up with zeros.
  @spec resize(HLO.t(), HLO.shape()) :: HLO.t()
  def resize(%{shape: shape} = x, shape), do: x

  def resize(x, shape) do
    zeros = Enum.map(shape, fn _ -> 0 end)

    HLO.op("pad", [x, identity("add", x.type)], {x.type, shape},
      edge_padding_low: zeros,
      edge_padding_high: Enum.zip_with(shape, x.shape, &-/2),
      interior_padding: zeros
    )
  end

  # An op whose result is like its first operand.
  @spec map(String.t(), [HLO.t()]) :: HLO.t()
  def map(name, [first | _] = operands), do: HLO.op(name, operands, HLO.spec(first))

  @spec compare(HLO.t(), String.t(), HLO.t(), HLO.attributes()) :: HLO.t()
  def compare(a, direction, b, attributes \\ []) do
    direction = HLO.enum("comparison_direction", direction)
    HLO.op("compare", [a, b], {:pred, a.shape}, [comparison_direction: direction] ++ attributes)
  end

  @spec truth(HLO.t()) :: HLO.t()
  def truth(x), do: compare(x, "NE", like(x, 0))

  @spec is_nan(HLO.t()) :: HLO.t()
  def is_nan(x), do: compare(x, "NE", x)

  @spec select(HLO.t(), HLO.t(), HLO.t()) :: HLO.t()
  def select(condition, a, b), do: HLO.op("select", [condition, a, b], HLO.spec(a))

  @spec conjugate(HLO.t()) :: HLO.t()
  def conjugate(%{type: {:c, _}} = x),
    do: HLO.op("complex", [part("real", x), map("negate", [part("imag", x)])], HLO.spec(x))

  def conjugate(x), do: x

  # A region of two scalars, from an op's name or a function of the two.
  @spec combiner(HLO.element_type(), String.t() | (HLO.t(), HLO.t() -> HLO.t())) :: iodata()
  def combiner(type, name) when is_binary(name), do: combiner(type, &map(name, [&1, &2]))

  def combiner(type, function),
    do: HLO.region([{type, []}, {type, []}], fn [a, b] -> [function.(a, b)] end)

  @spec reduce(HLO.t(), String.t(), [non_neg_integer()]) :: HLO.t()
  def reduce(x, name, axes), do: reduce(x, identity(name, x.type), name, axes)

  @spec reduce(HLO.t(), HLO.t(), String.t() | function(), [non_neg_integer()]) :: HLO.t()
  def reduce(x, initial, combine, axes) do
    spec = {x.type, without(x.shape, axes)}

    HLO.op("reduce", [x, initial], spec, [dimensions: Enum.sort(axes)], [
      combiner(x.type, combine)
    ])
  end

  @spec axes(HLO.shape()) :: [non_neg_integer()]
  def axes(shape), do: Enum.to_list(0..(length(shape) - 1)//1)

  @spec without(HLO.shape(), [non_neg_integer()]) :: HLO.shape()
  def without(shape, axes),
    do: for({size, axis} <- Enum.with_index(shape), axis not in axes, do: size)

  defp whole_bytes({kind, bits}), do: {kind, max(bits, 8)}
end
