defmodule Canter.HLO do
  @moduledoc false
  # Writes StableHLO text. Inside module/1, each op goes to the end of the innermost open region,
  # which the process dictionary holds so that lowerings can be plain expressions.

  @enforce_keys [:name, :type, :shape]
  defstruct [:name, :type, :shape]

  @type element_type :: :pred | {atom(), pos_integer()}
  @type shape :: [non_neg_integer()]
  @type spec :: {element_type(), shape()}
  @type t :: %__MODULE__{name: String.t(), type: element_type(), shape: shape()}

  # An integer is an i64, a list an array of them, and a binary is written as it is.
  @type attributes :: [{atom(), integer() | boolean() | [integer()] | String.t()}]

  # With the text come the numbers of the arguments that @main takes, in order, and what was given
  # to each call_host/3, by its config.
  @spec module((-> [t()])) :: %{text: iodata(), arguments: [non_neg_integer()], callbacks: map()}
  def module(body) do
    outer = Process.put(__MODULE__, %{count: 0, lines: [], arguments: %{}, callbacks: %{}})

    try do
      results = body.()
      write(["return ", names(results), if(results == [], do: "", else: " : "), types(results)])
      {numbers, arguments} = state().arguments |> Enum.sort() |> Enum.unzip()
      heading = ["func.func @main(", declarations(arguments), ") -> (", types(results), ") {\n"]
      text = [heading, Enum.reverse(state().lines), "}\n"]
      %{text: text, arguments: numbers, callbacks: state().callbacks}
    after
      if outer, do: Process.put(__MODULE__, outer), else: Process.delete(__MODULE__)
    end
  end

  # An argument that is never asked for is not one of the function's.
  @spec argument(non_neg_integer(), spec()) :: t()
  def argument(number, {type, shape}) do
    value = %__MODULE__{name: "%arg#{number}", type: type, shape: shape}
    Process.put(__MODULE__, put_in(state().arguments[number], value))
    value
  end

  @spec region([spec()], ([t()] -> [t()])) :: iodata()
  def region(specs, body) do
    parameters = Enum.map(specs, &new_value/1)
    outer = swap_lines([])
    results = body.(parameters)
    write(["\"stablehlo.return\"(", names(results), ") : (", types(results), ") -> ()"])
    label = if specs == [], do: [], else: ["^bb0(", declarations(parameters), "):\n"]
    ["{\n", label, Enum.reverse(swap_lines(outer)), "}"]
  end

  # A name with no dialect is StableHLO's.
  @spec ops(String.t(), [t()], [spec()], attributes(), [iodata()]) :: [t()]
  def ops(name, operands, specs, attributes \\ [], regions \\ []) do
    results = Enum.map(specs, &new_value/1)

    write([
      if(results == [], do: [], else: [names(results), " = "]),
      [?", if(name =~ ".", do: name, else: ["stablehlo.", name]), "\"(", names(operands), ")"],
      if(regions == [], do: [], else: [" (", Enum.intersperse(regions, ", "), ")"]),
      if(attributes == [], do: [], else: [" {", joined(attributes, &attribute/1), "}"]),
      [" : (", types(operands), ") -> (", types(results), ")"]
    ])

    results
  end

  @spec op(String.t(), [t()], spec(), attributes(), [iodata()]) :: t()
  def op(name, operands, spec, attributes \\ [], regions \\ []),
    do: hd(ops(name, operands, [spec], attributes, regions))

  @spec call_host([t()], [spec()], term()) :: [t()]
  def call_host(operands, specs, callback) do
    config = Integer.to_string(map_size(state().callbacks))
    Process.put(__MODULE__, put_in(state().callbacks[config], callback))

    ops("custom_call", operands, specs,
      call_target_name: ~s("canter.call_host"),
      backend_config: ~s("#{config}"),
      has_side_effect: true
    )
  end

  # `contents` has every element, or one that they all are.
  @spec constant(binary(), spec()) :: t()
  def constant(contents, spec),
    do:
      op("constant", [], spec, value: ~s(dense<"0x#{Base.encode16(contents)}"> : #{tensor(spec)}))

  # An attribute such as #stablehlo.dot<lhs_contracting_dimensions = [1]>.
  @spec record(String.t(), [{atom(), integer() | [integer()]}]) :: String.t()
  def record(kind, fields) do
    text = Enum.map_join(fields, ", ", fn {name, value} -> "#{name} = #{field(value)}" end)
    "#stablehlo.#{kind}<#{text}>"
  end

  @spec enum(String.t(), String.t()) :: String.t()
  def enum(kind, value), do: "#stablehlo<#{kind} #{value}>"

  # The low and high padding of each dimension.
  @spec pairs([{integer(), integer()}]) :: String.t()
  def pairs([]), do: "dense<> : tensor<0x2xi64>"

  def pairs(pairs) do
    rows = Enum.map_join(pairs, ", ", fn {low, high} -> "[#{low}, #{high}]" end)
    "dense<[#{rows}]> : tensor<#{length(pairs)}x2xi64>"
  end

  @spec spec(t()) :: spec()
  def spec(%__MODULE__{type: type, shape: shape}), do: {type, shape}

  @spec spell(element_type()) :: String.t()
  def spell(:pred), do: "i1"
  def spell({:s, bits}), do: "i#{bits}"
  def spell({:u, bits}), do: "ui#{bits}"
  def spell({:f, 8}), do: "f8E5M2"
  def spell({:f8_e4m3fn, 8}), do: "f8E4M3FN"
  def spell({:f, bits}), do: "f#{bits}"
  def spell({:bf, 16}), do: "bf16"
  def spell({:c, bits}), do: "complex<f#{div(bits, 2)}>"

  defp state, do: Process.get(__MODULE__)

  defp new_value({type, shape}) do
    %{count: count} = state = state()
    Process.put(__MODULE__, %{state | count: count + 1})
    %__MODULE__{name: "%#{count}", type: type, shape: shape}
  end

  defp swap_lines(lines), do: Process.put(__MODULE__, %{state() | lines: lines}).lines
  defp write(line), do: swap_lines([[line, ?\n] | state().lines])

  defp attribute({name, value}) when is_list(value) do
    items = if value == [], do: "", else: ": " <> Enum.join(value, ", ")
    "#{name} = array<i64#{items}>"
  end

  defp attribute({name, value}) when is_integer(value), do: "#{name} = #{value} : i64"
  defp attribute({name, value}), do: "#{name} = #{value}"

  defp field(value) when is_list(value), do: "[#{Enum.join(value, ", ")}]"
  defp field(value), do: value

  defp tensor({type, shape}), do: "tensor<#{Enum.map_join(shape, &"#{&1}x")}#{spell(type)}>"
  defp names(values), do: joined(values, & &1.name)
  defp types(values), do: joined(values, &tensor(spec(&1)))
  defp declarations(values), do: joined(values, &[&1.name, ": ", tensor(spec(&1))])
  defp joined(items, text), do: Enum.map_intersperse(items, ", ", text)
end
