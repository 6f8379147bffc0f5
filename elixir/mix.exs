Code.require_file("c_src/compile.exs", __DIR__)

defmodule Canter.MixProject do
  use Mix.Project

  def project do
    [
      app: :canter,
      version: "0.1.0",
      elixir: "~> 1.17",
      description: "An Nx compiler and back end for CPUs and Vulkan GPUs",
      # The tests use what ERL_LIBS has, and Nx's own implement protocols.
      prune_code_paths: Mix.env() != :test,
      consolidate_protocols: Mix.env() != :test,
      compilers: [:canter_nif | Mix.compilers()],
      elixirc_paths: for_nx(["runtime"], ["lib"]),
      test_paths: for_nx(["test/runtime"], ["test/nx"]),
      test_ignore_filters: [~r"/support/"],
      deps: if(nx_source() == :hex, do: [{:nx, "~> 0.13.1"}], else: [])
    ]
  end

  def application do
    [mod: {Canter.Application, []}, extra_applications: for_nx([], [:nx])]
  end

  defp for_nx(always, with_nx), do: if(nx_source() == :none, do: always, else: always ++ with_nx)

  # What is in runtime/ needs no Nx, and is tested where there is none.
  defp nx_source do
    folders = String.split(System.get_env("ERL_LIBS", ""), ":", trim: true)

    cond do
      System.get_env("CANTER_WITHOUT_NX") -> :none
      Enum.any?(folders, &(Path.wildcard("#{&1}/{nx,nx-*}/ebin/nx.app") != [])) -> :erl_libs
      true -> :hex
    end
  end
end
