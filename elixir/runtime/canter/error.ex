defmodule Canter.Error do
  @moduledoc """
  Canter refused a program or a tensor, or a device failed.

  `:kind` is `:invalid`, `:unsupported` (valid, but this device cannot run it), `:exhausted`
  (out of memory), `:cancelled` or `:internal` (a bug in Canter).
  """
  defexception [:kind, :message]

  @type t :: %__MODULE__{kind: atom(), message: String.t()}

  @kinds {:invalid, :unsupported, :exhausted, :cancelled, :internal}

  @doc false
  @spec unwrap!(Canter.NIF.outcome(value)) :: value when value: var
  def unwrap!({:ok, value}), do: value

  def unwrap!({:error, kind, message}),
    do: raise(__MODULE__, kind: elem(@kinds, kind - 1), message: message)
end
