# Runs Nx's own nx_test.exs on Canter.Backend, and its grad_test.exs on the compiler:
#
#     ./dev nx-tests CHECKOUT [--device vulkan] [--exact]
#
# They compare tensors with ==, which cannot see into a device's memory, so both sides are first
# copied to the host. Many expect the last digit that f64 arithmetic gives. Without --exact, floats
# may differ by four units in the last place of the largest.
defmodule NxSuite do
  def load(file) do
    file
    |> File.read!()
    |> Code.string_to_quoted!(file: file)
    |> Macro.postwalk(&adapt/1)
    |> Code.compile_quoted(file)
  end

  defp adapt({form, meta, [{:==, op_meta, [left, right]} | rest]})
       when form in [:assert, :unless] do
    quote do
      {left, right} = NxSuite.comparable(unquote(left), unquote(right))
      unquote({form, meta, [{:==, op_meta, quote(do: [left, right])} | rest]})
    end
  end

  # doctest_test.exs has these.
  defp adapt({:doctest, _, [_ | _]}), do: nil
  defp adapt(other), do: other

  def comparable(left, right) do
    {left, right} = {on_host(left), on_host(right)}
    is_exact = Application.fetch_env!(:canter, :exact_tests)
    if not is_exact and close?(left, right), do: {left, left}, else: {left, right}
  end

  defp close?(
         %Nx.Tensor{data: %Nx.BinaryBackend{}} = a,
         %Nx.Tensor{data: %Nx.BinaryBackend{}} = b
       ) do
    [a_text, b_text] = Enum.map([a, b], &inspect(&1, limit: :infinity))
    Examples.reads_like?(a_text, b_text, 4)
  end

  defp close?(_, _), do: false

  defp on_host(%Nx.Tensor{data: %Canter.Backend{}} = x), do: Nx.backend_copy(x, Nx.BinaryBackend)
  defp on_host(%Nx.Tensor{} = x), do: x
  defp on_host(%{} = map), do: :maps.map(fn _, value -> on_host(value) end, map)
  defp on_host(list) when is_list(list), do: Enum.map(list, &on_host/1)
  defp on_host(x) when is_tuple(x), do: x |> Tuple.to_list() |> on_host() |> List.to_tuple()
  defp on_host(other), do: other
end

{options, [checkout]} =
  OptionParser.parse!(System.argv(), strict: [device: :string, exact: :boolean])

device = String.to_atom(options[:device] || "cpu")
Application.put_env(:canter, :exact_tests, options[:exact] == true)

Code.require_file("examples.exs", __DIR__)
File.cd!(Path.join(checkout, "nx"))
ExUnit.start(autorun: false, timeout: :infinity)
Enum.each(~w(backends container nx_case helpers), &NxSuite.load("test/support/#{&1}.ex"))
Nx.Defn.global_default_options(compiler: Canter, device: device)

# Nx refuses to take the gradient of a function that closes over another back end's tensor.
for {file, backend} <- [
      {"test/nx/defn/grad_test.exs", Nx.BinaryBackend},
      {"test/nx_test.exs", {Canter.Backend, device: device}}
    ] do
  NxSuite.load(file)
  Nx.global_default_backend(backend)
  IO.puts(file)
  ExUnit.run()
  Nx.global_default_backend(Nx.BinaryBackend)
end
