defmodule Canter.Executable do
  @moduledoc false
  # An expression that has been compiled, with what it takes to call it on Nx's tensors.
  alias Canter.{Buffer, HLO, Lowering, Program, Tensors}

  @enforce_keys [:program, :arguments, :callbacks, :output, :output_bytes]
  defstruct @enforce_keys

  @type t :: %__MODULE__{}

  # A named hook that has no function of its own, and is not among `hook_names`, is left out.
  @spec compile(Nx.Container.t(), Canter.Device.t(), [atom()]) :: t()
  def compile(expression, device, hook_names \\ []) do
    module = HLO.module(fn -> Lowering.lower(expression, hook_names) end)

    sizes =
      for leaf <- Tensors.leaves(expression), do: Tensors.bytes(leaf.type, Tensors.count(leaf))

    %__MODULE__{
      program: Program.compile(module.text, device),
      arguments: module.arguments,
      callbacks: module.callbacks,
      output: Tensors.templates(expression),
      output_bytes: Enum.sum(sizes)
    }
  end

  # Only the arguments that the expression reads are asked for.
  @spec run(t(), [(-> Nx.Tensor.t())], map()) :: Nx.Container.t()
  def run(%__MODULE__{program: program} = executable, arguments, hooks \\ %{}) do
    Buffer.make_room(executable.output_bytes)
    given = List.to_tuple(arguments)

    buffers =
      Enum.map(executable.arguments, &Tensors.to_buffer(elem(given, &1).(), program.device))

    callback =
      if executable.callbacks != %{},
        do: &call_back(Map.fetch!(executable.callbacks, &1), &2, hooks)

    results = Program.call(program, buffers, callback)
    Tensors.fill(executable.output, results, fn _, buffer -> %Canter.Backend{buffer: buffer} end)
  end

  defp call_back({:hook, name, default, input}, binaries, hooks) do
    function = (name && hooks[name]) || default
    if function, do: function.(on_host(input, binaries))
    []
  end

  defp call_back({:runtime_call, function, options, input, output}, binaries, _hooks) do
    result = function.(on_host(input, binaries), options)

    if not Nx.compatible?(output, result) do
      raise "expected the runtime_call function to match the given output template " <>
              "#{inspect(output)}, got: #{inspect(result)}"
    end

    for leaf <- Tensors.leaves(result), do: Tensors.widen(Nx.to_binary(leaf), Nx.type(leaf))
  end

  defp on_host(templates, binaries) do
    Tensors.fill(templates, binaries, fn template, bytes ->
      bits = Tensors.narrow(bytes, template.type)
      Nx.BinaryBackend.from_binary(Nx.devectorize(template), bits, []).data
    end)
  end
end
