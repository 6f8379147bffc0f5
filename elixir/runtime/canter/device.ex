defmodule Canter.Device do
  @moduledoc """
  The devices that Canter can run on.
  """
  import Canter.Error, only: [unwrap!: 1]
  alias Canter.NIF

  @typedoc "`:vulkan` is the best GPU, which is `{:vulkan, 0}`."
  @type t :: :cpu | :vulkan | {:vulkan, non_neg_integer()}

  @type description :: %{
          device: t(),
          model: String.t(),
          kind: String.t(),
          memory_bytes: non_neg_integer(),
          problem: String.t() | nil
        }

  @statistics [:bytes_in_use, :bytes_held, :bytes_uploaded, :threads]

  @doc """
  Lists the CPU, and then the GPUs from the best. `:problem` says why one cannot be used.
  """
  @spec list() :: [description()]
  def list do
    for {name, model, kind, bytes, problem} <- unwrap!(NIF.devices()) do
      problem = if problem != "", do: problem
      %{device: from_name(name), model: model, kind: kind, memory_bytes: bytes, problem: problem}
    end
  end

  @doc """
  Gives a device's `:bytes_in_use`, its `:bytes_held` with those that are kept for later tensors,
  the `:bytes_uploaded` to it so far, and the `:threads` of the host that share a kernel.
  """
  @spec statistics(t()) :: %{atom() => non_neg_integer()}
  def statistics(device) do
    name = name(open!(device))
    Map.new(@statistics, &{&1, unwrap!(NIF.statistic(name, to_charlist(&1)))})
  end

  @doc false
  # Returns the device's one spelling. The first use loads its driver.
  @spec open!(t()) :: t()
  def open!(:cpu), do: :cpu
  def open!(:vulkan), do: open!({:vulkan, 0})

  def open!({:vulkan, index} = device) when index in 0..0xFFFF do
    if not :persistent_term.get({__MODULE__, index}, false) do
      unwrap!(NIF.statistic(name(device), ~c"threads"))
      :persistent_term.put({__MODULE__, index}, true)
    end

    device
  end

  def open!(other) do
    raise ArgumentError,
          "expected the device to be :cpu, :vulkan or {:vulkan, index}, got: #{inspect(other)}"
  end

  @doc false
  @spec name(t()) :: charlist()
  def name(:cpu), do: ~c"cpu"
  def name({:vulkan, index}), do: ~c"vulkan:#{index}"

  defp from_name("cpu"), do: :cpu
  defp from_name("vulkan:" <> index), do: {:vulkan, String.to_integer(index)}
end
