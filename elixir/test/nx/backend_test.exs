defmodule Canter.BackendTest do
  use NxCase, async: true

  @types ~w(s2 s4 s8 s16 s32 s64 u2 u4 u8 u16 u32 u64 f8 f8_e4m3fn f16 bf16 f32 f64 c64 c128)a

  test "every type goes there and back, and is computed on" do
    for type <- @types do
      x = Nx.tensor([1, 0, 0, 1, 1], type: type, backend: Nx.BinaryBackend)
      there = Nx.backend_copy(x, Nx.default_backend())
      assert Nx.to_binary(there) == Nx.to_binary(x)
      assert Nx.to_binary(there, limit: 3) == Nx.to_binary(x, limit: 3)
      assert inspect(there) =~ ~r/\[1(\.0)?(\+0\.0i)?, 0/
      result = there |> Nx.reverse() |> Nx.multiply(there) |> Nx.as_type(:f32)
      assert Nx.to_list(result) == [1, 0, 0, 0, 1]
    end
  end

  test "a transfer frees its source, and a copy does not", %{device: device} do
    x = Nx.tensor([1, 2])
    copy = Nx.backend_copy(x, {Canter.Backend, device: device})

    moved =
      Nx.backend_transfer(
        x,
        {Canter.Backend, device: if(device == :cpu, do: :vulkan, else: :cpu)}
      )

    assert_raise Canter.Error, ~r/deallocated/, fn -> Nx.add(x, 1) end
    assert Nx.backend_deallocate(x) == :already_deallocated
    assert Nx.to_list(Nx.add(copy, moved)) == [2, 4]
  end

  test "indices out of bounds raise" do
    assert_raise ArgumentError, ~r/index 3 is out of bounds for axis 1/, fn ->
      Nx.take(Nx.iota({5, 3}), Nx.tensor([0, 3]), axis: 1)
    end
  end

  test "QR has Nx's signs" do
    for shape <- [{5, 5}, {2, 6, 3}, {3, 6}],
        do: assert_agrees(&Nx.LinAlg.qr/1, [normal(shape)], 1.0e-3)

    assert_agrees(&Nx.LinAlg.qr(&1, mode: :complete), [normal({5, 4})], 1.0e-3)
  end

  test "factorisations of a large matrix multiply back" do
    a = normal({200, 200}, :f64)
    {q, r} = Nx.LinAlg.qr(a)
    Nx.Testing.assert_all_close(Nx.dot(q, r), a)
    gram = Nx.dot(a, [1], a, [1])
    l = Nx.LinAlg.cholesky(gram)
    Nx.Testing.assert_all_close(Nx.dot(l, [1], l, [1]), gram)
    Nx.Testing.assert_all_close(Nx.dot(a, Nx.LinAlg.solve(a, gram)), gram)
  end

  test "a long transform fits a scheduler's stack" do
    x = Nx.cos(Nx.iota({100_003}, type: :f32))
    Nx.Testing.assert_all_close(Nx.real(Nx.ifft(Nx.fft(x))), x, atol: 1.0e-3)
  end

  test "sorts, scans and extremes with NaNs and ties" do
    x = Nx.tensor([[2, :nan, -0.0, 0, :neg_infinity, 2], [1, 1, :infinity, 0, :nan, :nan]])

    for function <- [
          &Nx.argsort(&1, axis: 1, stable: true),
          &Nx.sort(&1, axis: 1, direction: :desc),
          &Nx.argmax(&1, axis: 1),
          &Nx.argmin(&1, axis: 0, tie_break: :high),
          &Nx.cumulative_max(&1, axis: 1, reverse: true),
          &elem(Nx.top_k(&1, k: 3), 0)
        ],
        do: assert_agrees(function, [x])
  end

  test "a convolution in any layout" do
    options = [
      input_permutation: [1, 3, 0, 2],
      kernel_permutation: [3, 2, 0, 1],
      output_permutation: [2, 0, 3, 1],
      padding: :same,
      strides: [2, 1],
      feature_group_size: 2
    ]

    assert_agrees(&Nx.conv(&1, &2, options), [normal({5, 2, 6, 4}), normal({3, 2, 2, 6})], 1.0e-4)
  end

  test "the gradient of a padded maximum reaches negative inputs" do
    pool = &Nx.window_max(&1, {2}, padding: :same)
    assert Nx.to_list(Nx.Defn.grad(Nx.tensor([-1.0, -2.0]), pool)) == [1, 1]
  end
end
