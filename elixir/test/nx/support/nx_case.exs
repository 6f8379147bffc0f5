defmodule NxCase do
  @moduledoc "Runs each test on the CPU and on Vulkan, with Canter as the back end and the compiler."
  import ExUnit.Assertions

  defmacro __using__(options) do
    quote do
      use ExUnit.Case, [parameterize: [%{device: :cpu}, %{device: :vulkan}]] ++ unquote(options)
      import Nx.Defn
      import NxCase

      setup %{device: device} do
        Nx.default_backend({Canter.Backend, device: device})
        Nx.Defn.default_options(compiler: Canter)
        :ok
      end
    end
  end

  @doc "Compares a function, compiled and op by op, with Nx's own evaluation."
  def assert_agrees(function, arguments, tolerance \\ 1.0e-5) do
    on_host = Enum.map(arguments, &Nx.backend_copy(&1, Nx.BinaryBackend))

    expected =
      Nx.with_default_backend(Nx.BinaryBackend, fn ->
        Nx.Defn.jit_apply(function, on_host, compiler: Nx.Defn.Evaluator)
      end)

    for compiler <- [Canter, Nx.Defn.Evaluator] do
      actual = Nx.Defn.jit_apply(function, arguments, compiler: compiler)
      assert Nx.compatible?(actual, expected)

      for {a, b} <- Enum.zip(Canter.Tensors.leaves(actual), Canter.Tensors.leaves(expected)) do
        [a, b] = for x <- [a, b], do: x |> Nx.backend_copy(Nx.BinaryBackend) |> Nx.devectorize()

        if Nx.Type.integer?(a.type) do
          assert Nx.to_binary(a) == Nx.to_binary(b)
        else
          is_close = Nx.all_close(a, b, atol: tolerance, rtol: tolerance, equal_nan: true)
          assert Nx.to_number(is_close) == 1, "expected #{inspect(b)}\ngot #{inspect(a)}"
        end
      end
    end
  end

  def normal(shape, type \\ :f32) do
    Nx.tensor(for(_ <- 1..Nx.size(shape), do: :rand.normal()), type: type) |> Nx.reshape(shape)
  end
end
