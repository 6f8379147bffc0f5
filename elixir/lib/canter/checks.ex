defmodule Canter.Checks do
  @moduledoc false
  # What Nx's own back end raises on an op's values. Canter.Backend checks these before the op.
  # Compiled code does not, as with Nx's other compilers.

  @spec check!(atom() | struct(), [term()]) :: term()
  def check!(:gather, [x, indices, options]), do: check_indices!(x, indices, options[:axes])

  def check!(op, [x, indices, _updates, options]) when op in [:indexed_add, :indexed_put],
    do: check_indices!(x, indices, options[:axes])

  def check!(%name{axis: axis}, [x, indices])
      when name in [Nx.Block.Take, Nx.Block.TakeAlongAxis],
      do: check_indices!(x, indices, [axis])

  def check!(op, [_x, %{type: {:s, _}} = counts]) when op in [:left_shift, :right_shift] do
    least = counts |> Nx.reduce_min() |> Nx.to_number()
    direction = if op == :left_shift, do: "left", else: "right"
    if least < 0, do: raise(ArgumentError, "cannot #{direction} shift by #{least}")
  end

  def check!(:triangular_solve, [a, _b, _options]) do
    if a |> Nx.take_diagonal() |> Nx.all() |> Nx.to_number() == 0,
      do: raise(ArgumentError, "can't solve for singular matrix")
  end

  def check!(_op, _arguments), do: :ok

  defp check_indices!(x, indices, axes) do
    columns = indices |> Nx.as_type(:s64) |> Nx.reshape({:auto, length(axes)})

    for extremes <- [Nx.reduce_min(columns, axes: [0]), Nx.reduce_max(columns, axes: [0])],
        {index, axis} <- Enum.zip(Nx.to_flat_list(extremes), axes),
        index < 0 or index >= elem(x.shape, axis) do
      raise ArgumentError,
            "index #{index} is out of bounds for axis #{axis} in shape #{inspect(x.shape)}"
    end
  end
end
