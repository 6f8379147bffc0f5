defmodule Canter.NIF do
  @moduledoc false
  # The functions of c_src/. Names of devices, types and statistics are those of canter.h.

  @type outcome(value) :: {:ok, value} | {:error, kind :: pos_integer(), message :: String.t()}

  @on_load :load

  defp load do
    :code.priv_dir(:canter) |> Path.join("canter_nif") |> to_charlist() |> :erlang.load_nif(0)
  end

  @spec devices() :: outcome([tuple()])
  def devices, do: :erlang.nif_error(:not_loaded)

  @spec statistic(charlist(), charlist()) :: outcome(non_neg_integer())
  def statistic(_device, _name), do: :erlang.nif_error(:not_loaded)

  @spec upload(charlist(), charlist(), [non_neg_integer()], binary()) :: outcome(reference())
  def upload(_device, _dtype, _shape, _contents), do: :erlang.nif_error(:not_loaded)

  @spec download(reference(), non_neg_integer()) :: outcome(binary())
  def download(_buffer, _most_bytes), do: :erlang.nif_error(:not_loaded)

  @spec discard(reference()) :: :ok | :already_deallocated
  def discard(_buffer), do: :erlang.nif_error(:not_loaded)

  @spec compile(binary(), charlist()) :: outcome(reference())
  def compile(_source, _device), do: :erlang.nif_error(:not_loaded)

  @spec call(reference(), [reference()]) :: outcome([reference()])
  def call(_program, _arguments), do: :erlang.nif_error(:not_loaded)

  # The caller gets `{tag, :callback, {config, binaries}}` for each callback, and must answer it.
  # Last comes `{tag, :done, outcome}`, as from call/2.
  @spec start_call(reference(), [reference()], reference()) :: outcome(reference())
  def start_call(_program, _arguments, _tag), do: :erlang.nif_error(:not_loaded)

  # Anything but a binary for each result ends the call with an error.
  @spec answer(reference(), [binary()] | :error) :: :ok
  def answer(_call, _results), do: :erlang.nif_error(:not_loaded)
end
