defmodule Canter.Backend do
  @moduledoc """
  An `Nx.Backend` whose tensors stay on a CPU or a Vulkan GPU.

      Nx.tensor([1, 2, 3], backend: {Canter.Backend, device: :vulkan})

  Each op is compiled the first time that it meets its shapes and types, and runs on the device of
  its first `Canter.Backend` operand. `Canter` compiles whole functions, which is much faster.

  A tensor's memory is freed when no process holds it any more, or by `Nx.backend_deallocate/1`.
  Using it after that raises `Canter.Error`.

  ## Options

    * `:device` - a `t:Canter.Device.t/0`. It defaults to that of the default back end if that is
      `Canter.Backend`, and otherwise to `:cpu`.
  """
  @behaviour Nx.Backend

  alias Canter.{Buffer, Cache, Checks, Device, Executable, Tensors}
  alias Nx.Defn.Expr

  @enforce_keys [:buffer]
  defstruct [:buffer]

  @type t :: %__MODULE__{}

  @doc false
  @spec default_device() :: Device.t()
  def default_device do
    case Nx.default_backend() do
      {__MODULE__, options} -> Keyword.get(options, :device, :cpu)
      _ -> :cpu
    end
  end

  # A GPU is not opened until it is used, since a configuration is also read while compiling.
  @impl true
  def init(options), do: Keyword.validate!(options, [:device])

  @impl true
  def from_binary(out, bits, options),
    do: %{out | data: %__MODULE__{buffer: Tensors.upload(out, bits, device(options))}}

  @impl true
  def constant(out, number, options) do
    scalar = Nx.BinaryBackend.constant(Nx.template({}, out.type), number, [])

    case Tensors.spec(out) do
      {_, []} -> from_binary(out, Nx.to_binary(scalar), options)
      {_, shape} -> run(:broadcast, out, [scalar, List.to_tuple(shape), []], device(options))
    end
  end

  @impl true
  def eye(out, options), do: run(:eye, out, [[]], device(options))

  @impl true
  def iota(out, axis, options), do: run(:iota, out, [axis, []], device(options))

  @impl true
  def to_binary(%{data: %__MODULE__{buffer: buffer}, type: type} = tensor, limit),
    do: Tensors.download(buffer, type, min(limit, Tensors.count(tensor)))

  @impl true
  def inspect(%{type: {kind, bits}} = tensor, options) when bits < 8,
    do: __MODULE__.inspect(Nx.as_type(tensor, {kind, 8}), options)

  def inspect(tensor, %{limit: limit} = options) do
    count = if limit == :infinity, do: Tensors.count(tensor), else: limit + 1
    Nx.Backend.inspect(tensor, to_binary(tensor, count), options)
  end

  @impl true
  def backend_deallocate(tensor), do: Buffer.deallocate(tensor.data.buffer)

  @impl true
  def backend_copy(tensor, Nx.Tensor, options),
    do: backend_copy(tensor, Nx.BinaryBackend, options)

  def backend_copy(tensor, backend, options) do
    if is_there?(tensor, backend, options),
      do: reshape(tensor, tensor),
      else: backend.from_binary(tensor, to_binary(tensor, Tensors.count(tensor)), options)
  end

  @impl true
  def backend_transfer(tensor, backend, options) do
    if is_there?(tensor, backend, options),
      do: tensor,
      else:
        tensor |> backend_copy(backend, options) |> tap(fn _ -> backend_deallocate(tensor) end)
  end

  @impl true
  def from_pointer(_pointer, _type, _shape, _backend_options, _options), do: no_pointers()

  @impl true
  def to_pointer(_tensor, _options), do: no_pointers()

  @impl true
  def to_batched(out, tensor, options) do
    {size, rows} = {elem(out.shape, 0), elem(tensor.shape, 0)}
    last = if options[:leftover] == :repeat, do: rows - 1, else: rows - size

    Stream.map(0..last//size, fn
      first when first + size <= rows ->
        Nx.slice_along_axis(tensor, first, size)

      first ->
        rest = Nx.slice_along_axis(tensor, first, rows - first)
        Nx.concatenate([rest, Nx.slice_along_axis(tensor, 0, first + size - rows)])
    end)
  end

  # Starts are arguments, so that one program serves them all.
  @impl true
  def slice(out, tensor, starts, lengths, strides),
    do: run(:slice, out, [tensor, as_tensors(starts), lengths, strides])

  @impl true
  def put_slice(out, tensor, starts, slice),
    do: run(:put_slice, out, [tensor, as_tensors(starts), slice])

  # Another library's block may do what cannot be traced.
  @impl true
  def block(%name{} = block, _output, arguments, default) do
    Checks.check!(block, arguments)

    if String.starts_with?(Atom.to_string(name), "Elixir.Nx.Block."),
      do: jit({block, default}, arguments, nil, &Expr.block(block, &1, default)),
      else: apply(default, [block | arguments])
  end

  # Every other callback takes the result's template and the op's arguments.
  for {op, arity} <- Nx.Backend.behaviour_info(:callbacks),
      not Module.defines?(__MODULE__, {op, arity}) do
    arguments = Macro.generate_arguments(arity - 1, __MODULE__)

    @impl true
    def unquote(op)(out, unquote_splicing(arguments)),
      do: run(unquote(op), out, unquote(arguments))
  end

  defp run(op, out, arguments, device \\ nil) do
    Checks.check!(op, arguments)
    template = out |> Tensors.template() |> Nx.devectorize()
    result = jit({op, template}, arguments, device, &apply(Expr, op, [template | &1]))
    %{out | data: result.data}
  end

  # `trace` gets the arguments with an expression for each tensor. `key` stands for what it does.
  defp jit(key, arguments, device, trace) do
    {signature, reversed} = map_tensors(arguments, [], &{Tensors.template(&1), [&1 | &2]})
    tensors = Enum.reverse(reversed)
    device = device || Enum.find_value(tensors, &device_of/1)

    {key, signature, device}
    |> Cache.fetch(fn -> Executable.compile(expression(signature, tensors, trace), device) end)
    |> Executable.run(Enum.map(tensors, &fn -> &1 end))
  end

  defp expression(signature, tensors, trace) do
    with_parameters = fn parameters ->
      {arguments, []} =
        map_tensors(signature, Tuple.to_list(parameters), fn _, [p | ps] -> {p, ps} end)

      trace.(arguments)
    end

    templates = tensors |> Enum.map(&Tensors.template/1) |> List.to_tuple()
    Nx.Defn.debug_expr_apply(with_parameters, [templates], on_conflict: :force)
  end

  defp map_tensors(%Nx.Tensor{} = tensor, acc, fun), do: fun.(tensor, acc)

  defp map_tensors(list, acc, fun) when is_list(list),
    do: Enum.map_reduce(list, acc, &map_tensors(&1, &2, fun))

  defp map_tensors(other, acc, _fun), do: {other, acc}

  defp as_tensors(starts) do
    for start <- starts do
      if is_integer(start),
        do: Nx.tensor(start, type: :s64, backend: Nx.BinaryBackend),
        else: start
    end
  end

  defp device(options), do: Device.open!(options[:device] || default_device())

  defp device_of(%{data: %__MODULE__{buffer: buffer}}), do: buffer.device
  defp device_of(_tensor), do: nil

  defp is_there?(tensor, backend, options),
    do: backend == __MODULE__ and device(options) == device_of(tensor)

  defp no_pointers, do: raise(ArgumentError, "Canter.Backend does not share memory by pointer")
end
