defmodule Canter.DoctestTest do
  use NxCase, async: true

  for module <- [Nx, Nx.LinAlg, Nx.Random], {name, steps} <- Examples.of(module) do
    units =
      cond do
        # Nx's own is only as good as an f32, even in f64.
        name =~ "erf_inv/1" and inspect(steps) =~ "f64" -> 2 ** 29
        # Their matrices magnify each rounding.
        module == Nx.LinAlg -> 16
        true -> 4
      end

    test name do
      Examples.run(unquote(steps), unquote(units))
    end
  end
end
