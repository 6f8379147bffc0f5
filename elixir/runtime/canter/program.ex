defmodule Canter.Program do
  @moduledoc false
  # The function @main of some StableHLO, compiled for one device.
  import Canter.Error, only: [unwrap!: 1]
  alias Canter.{Buffer, Device, NIF}

  @enforce_keys [:ref, :device]
  defstruct [:ref, :device]

  @type t :: %__MODULE__{ref: reference(), device: Device.t()}

  # Gets an op's backend_config and the contents of its operands, and gives those of its results.
  @type callback :: (String.t(), [binary()] -> [binary()])

  @spec compile(iodata(), Device.t()) :: t()
  def compile(source, device) do
    device = Device.open!(device)
    ref = unwrap!(NIF.compile(IO.iodata_to_binary(source), Device.name(device)))
    %__MODULE__{ref: ref, device: device}
  end

  # The callback runs in this process. If it raises, throws or exits, so does the call.
  @spec call(t(), [Buffer.t()], callback() | nil) :: [Buffer.t()]
  def call(%__MODULE__{} = program, arguments, callback \\ nil) do
    refs = run(program.ref, Enum.map(arguments, & &1.ref), callback)
    Enum.map(unwrap!(refs), &%Buffer{ref: &1, device: program.device})
  end

  defp run(program, arguments, nil), do: NIF.call(program, arguments)

  defp run(program, arguments, callback) do
    tag = make_ref()
    serve(unwrap!(NIF.start_call(program, arguments, tag)), tag, callback)
  end

  defp serve(call, tag, callback) do
    receive do
      {^tag, :done, outcome} ->
        outcome

      {^tag, :callback, {config, operands}} ->
        NIF.answer(call, call_back(call, tag, fn -> callback.(config, operands) end))
        serve(call, tag, callback)
    end
  end

  defp call_back(call, tag, work) do
    work.()
  catch
    kind, reason ->
      NIF.answer(call, :error)

      receive do
        {^tag, :done, _} -> :erlang.raise(kind, reason, __STACKTRACE__)
      end
  end
end
