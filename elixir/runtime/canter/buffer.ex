defmodule Canter.Buffer do
  @moduledoc false
  # A tensor's contents on a device. Its memory goes when no process holds it any more.
  import Canter.Error, only: [unwrap!: 1]
  alias Canter.{Device, HLO, NIF}

  @enforce_keys [:ref, :device]
  defstruct [:ref, :device]

  @type t :: %__MODULE__{ref: reference(), device: Device.t()}

  # To the VM a buffer is a few words, so it would not collect in time by itself.
  @bytes_between_collections 64 * 1024 * 1024

  @spec upload(Device.t(), HLO.element_type(), HLO.shape(), binary()) :: t()
  def upload(device, type, shape, contents) do
    device = Device.open!(device)
    make_room(byte_size(contents))
    ref = NIF.upload(Device.name(device), to_charlist(HLO.spell(type)), shape, contents)
    %__MODULE__{ref: unwrap!(ref), device: device}
  end

  @spec download(t(), non_neg_integer()) :: binary()
  def download(%__MODULE__{ref: ref}, most_bytes), do: unwrap!(NIF.download(ref, most_bytes))

  @spec deallocate(t()) :: :ok | :already_deallocated
  def deallocate(%__MODULE__{ref: ref}), do: NIF.discard(ref)

  # Notes that this process is about to make buffers of so many bytes.
  @spec make_room(non_neg_integer()) :: :ok
  def make_room(bytes) do
    made = Process.get(__MODULE__, 0)

    if made < @bytes_between_collections do
      Process.put(__MODULE__, made + bytes)
    else
      :erlang.garbage_collect()
      Process.put(__MODULE__, bytes)
    end

    :ok
  end
end
