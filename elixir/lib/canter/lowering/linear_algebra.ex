defmodule Canter.Lowering.LinearAlgebra do
  @moduledoc false
  # Products, convolutions, Fourier transforms and triangular systems.
  import Canter.Lowering.Arrays
  alias Canter.HLO

  @spec ops() :: [atom()]
  def ops, do: ~w(dot conv fft ifft triangular_solve)a

  @spec lower(atom(), HLO.spec(), [term()]) :: HLO.t()
  def lower(:dot, {type, _} = spec, [a, a_summed, a_batch, b, b_summed, b_batch]) do
    numbers =
      HLO.record("dot",
        lhs_batching_dimensions: a_batch,
        rhs_batching_dimensions: b_batch,
        lhs_contracting_dimensions: a_summed,
        rhs_contracting_dimensions: b_summed
      )

    is_small = type == {:f, 32} and small?(a.shape) and small?(b.shape)
    algorithm = if is_small, do: [algorithm: in_f64()], else: []
    attributes = [dot_dimension_numbers: numbers] ++ algorithm
    HLO.op("dot_general", [convert(a, type), convert(b, type)], spec, attributes)
  end

  def lower(:conv, {type, _} = spec, [x, kernel, options]) do
    input = layout(options[:input_permutation], ["b", "f"])
    weights = layout(options[:kernel_permutation], ["o", "i"])
    output = layout(options[:output_permutation], ["b", "f"])

    HLO.op("convolution", [convert(x, type), convert(kernel, type)], spec,
      dimension_numbers: "#stablehlo.conv<#{input}x#{weights}->#{output}>",
      window_strides: options[:strides],
      padding: HLO.pairs(options[:padding]),
      lhs_dilation: options[:input_dilation],
      rhs_dilation: options[:kernel_dilation],
      feature_group_count: options[:feature_group_size],
      batch_group_count: options[:batch_group_size]
    )
  end

  def lower(op, {type, shape}, [x, options]) when op in [:fft, :ifft] do
    {axis, last} = {options[:axis], length(shape) - 1}
    swap = shape |> axes() |> List.replace_at(axis, last) |> List.replace_at(last, axis)
    rows = x |> convert(type) |> resize(shape) |> transpose(swap)
    kind = HLO.enum("fft_type", if(op == :fft, do: "FFT", else: "IFFT"))

    transpose(
      HLO.op("fft", [rows], HLO.spec(rows), fft_type: kind, fft_length: [options[:length]]),
      swap
    )
  end

  def lower(:triangular_solve, {type, shape}, [a, b, options]) do
    a = convert(a, type)
    a = if options[:transform_a] == :conjugate, do: conjugate(a), else: a
    transform = if options[:transform_a] == :transpose, do: "TRANSPOSE", else: "NO_TRANSPOSE"

    # A vector is a column on the right of the matrix, and a row on its left.
    as_matrix = List.insert_at(shape, if(options[:left_side], do: -1, else: -2), 1)
    b = reshape(convert(b, type), if(length(shape) < length(a.shape), do: as_matrix, else: shape))

    "triangular_solve"
    |> HLO.op([a, b], HLO.spec(b),
      left_side: !!options[:left_side],
      lower: !!options[:lower],
      unit_diagonal: false,
      transpose_a: HLO.enum("transpose", transform)
    )
    |> reshape(shape)
  end

  # Nx lists the axes in the order of their roles, and StableHLO the roles in the order of the axes.
  defp layout(axes, first_roles) do
    roles = first_roles ++ Enum.to_list(0..(length(axes) - 3)//1)
    "[#{axes |> Enum.zip(roles) |> Enum.sort() |> Enum.map_join(", ", &elem(&1, 1))}]"
  end

  defp in_f64 do
    HLO.record("dot_algorithm",
      lhs_precision_type: "f64",
      rhs_precision_type: "f64",
      accumulation_type: "f64",
      lhs_component_count: 1,
      rhs_component_count: 1,
      num_primitive_operations: 1,
      allow_imprecise_accumulation: false
    )
  end
end
