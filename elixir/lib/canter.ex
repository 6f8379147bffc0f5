defmodule Canter do
  @moduledoc """
  An `Nx.Defn.Compiler` for CPUs and Vulkan GPUs.

      config :nx,
        default_backend: {Canter.Backend, device: :vulkan},
        default_defn_options: [compiler: Canter]

  A function is traced and compiled once for each set of shapes and types, and its results are
  `Canter.Backend` tensors. An argument that is not on the device yet is copied there for each call.

  ## Options

    * `:device` - a `t:Canter.Device.t/0`. It defaults to that of the default back end if that is
      `Canter.Backend`, and otherwise to `:cpu`.
    * `:hooks` - functions for the named hooks. They run in the calling process.
    * `:cache` - if `false`, the function is traced again.
    * `:max_concurrency` - how many partitions an `Nx.Serving` with `partitions: true` gets.
  """
  @behaviour Nx.Defn.Compiler

  alias Canter.{Cache, Device, Executable, Tensors}

  @impl true
  def __jit__(key, vars, fun, args_list, opts), do: __compile__(key, vars, fun, opts).(args_list)

  @impl true
  def __compile__(key, vars, fun, opts) do
    device = device(opts)
    hooks = Keyword.get(opts, :hooks, %{})
    names = Map.keys(hooks)
    compile = fn -> Executable.compile(fun.(vars), device, names) end

    executable =
      if Keyword.get(opts, :cache, true),
        do: Cache.fetch({key, Enum.map(vars, &Tensors.templates/1), device, names}, compile),
        else: compile.()

    fn args_list -> Enum.map(args_list, &Executable.run(executable, &1, hooks)) end
  end

  @impl true
  def __partitions_options__(opts) do
    List.duplicate(
      Keyword.put(opts, :device, device(opts)),
      Keyword.get(opts, :max_concurrency, 1)
    )
  end

  @impl true
  def __to_backend__(opts), do: {Canter.Backend, device: device(opts)}

  defp device(opts), do: Device.open!(opts[:device] || Canter.Backend.default_device())
end
