defmodule Canter.Tensors do
  @moduledoc false
  # Nx's tensors as Canter's specs and bytes.
  alias Canter.{Buffer, HLO}
  alias Nx.Defn.Composite

  # Vectorised axes lead the shape.
  @spec spec(Nx.Tensor.t()) :: HLO.spec()
  def spec(%Nx.Tensor{} = tensor),
    do: {tensor.type, Keyword.values(tensor.vectorized_axes) ++ Tuple.to_list(tensor.shape)}

  @spec template(Nx.t()) :: Nx.Tensor.t()
  def template(%Nx.Tensor{} = tensor), do: %{tensor | data: %Nx.TemplateBackend{}}
  def template(number), do: Nx.template({}, Nx.Type.infer(number))

  @spec templates(Nx.Container.t()) :: Nx.Container.t()
  def templates(container), do: Composite.traverse(container, &template/1)

  @spec leaves(Nx.Container.t()) :: [Nx.t()]
  def leaves(container), do: Composite.flatten_list([container])

  # Gives each template, in order, the data that `make` has for it and the next item.
  @spec fill(Nx.Container.t(), [item], (Nx.Tensor.t(), item -> struct())) :: Nx.Container.t()
        when item: var
  def fill(templates, items, make) do
    {container, []} =
      Composite.traverse(templates, items, fn template, [item | rest] ->
        {%{template | data: make.(template, item)}, rest}
      end)

    container
  end

  @spec count(Nx.Tensor.t()) :: non_neg_integer()
  def count(tensor), do: tensor |> spec() |> elem(1) |> Enum.product()

  # What so many elements take in a buffer.
  @spec bytes(Nx.Type.t(), non_neg_integer()) :: non_neg_integer()
  def bytes({_, 2}, count), do: count
  def bytes({_, bits}, count), do: div(count * bits + 7, 8)

  # The tensor's own buffer if that is on the device, and otherwise a copy.
  @spec to_buffer(Nx.Tensor.t(), Canter.Device.t()) :: Buffer.t()
  def to_buffer(%Nx.Tensor{data: %{buffer: %Buffer{device: device} = buffer}}, device), do: buffer

  def to_buffer(%Nx.Tensor{data: %Nx.Defn.Expr{}} = tensor, _device) do
    raise ArgumentError,
          "cannot pass a tensor expression as argument to defn, got: #{inspect(tensor)}"
  end

  def to_buffer(tensor, device), do: upload(tensor, Nx.to_binary(tensor), device)

  @spec upload(Nx.Tensor.t(), bitstring(), Canter.Device.t()) :: Buffer.t()
  def upload(template, bits, device) do
    {type, shape} = spec(template)
    Buffer.upload(device, type, shape, encode(bits, type))
  end

  # Nx packs narrow integers from the high bits down. A buffer has the first of two nibbles in the
  # low bits, and gives an integer of two bits a byte.
  defp encode(bits, {_, 4}), do: swap_nibbles(<<bits::bits, 0::size(rem(bit_size(bits), 8))>>)
  defp encode(bits, type), do: widen(bits, type)

  @spec download(Buffer.t(), Nx.Type.t(), non_neg_integer()) :: bitstring()
  def download(buffer, {_, 4} = type, count) do
    <<bits::bits-size(^count * 4), _::bits>> =
      swap_nibbles(Buffer.download(buffer, bytes(type, count)))

    bits
  end

  def download(buffer, type, count), do: narrow(Buffer.download(buffer, bytes(type, count)), type)

  # To and from at least a byte for each element.
  @spec widen(bitstring(), Nx.Type.t()) :: binary()
  def widen(bits, {:s, n}) when n < 8,
    do: for(<<x::size(^n)-signed <- bits>>, into: <<>>, do: <<x>>)

  def widen(bits, {:u, n}) when n < 8, do: for(<<x::size(^n) <- bits>>, into: <<>>, do: <<x>>)
  def widen(bits, _type), do: bits

  @spec narrow(binary(), Nx.Type.t()) :: bitstring()
  def narrow(bytes, {_, n}) when n < 8, do: for(<<x <- bytes>>, into: <<>>, do: <<x::size(n)>>)
  def narrow(bytes, _type), do: bytes

  defp swap_nibbles(bytes), do: for(<<a::4, b::4 <- bytes>>, into: <<>>, do: <<b::4, a::4>>)
end
