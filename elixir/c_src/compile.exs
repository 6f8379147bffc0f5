defmodule Mix.Tasks.Compile.CanterNif do
  @moduledoc false
  # Builds the NIF against a libcanter that is already on this machine.
  use Mix.Task.Compiler

  @sources __DIR__

  @impl true
  def run(arguments) do
    library = find_library()
    target = Path.join(Mix.Project.app_path(), "priv/canter_nif.so")
    inputs = [library | Path.wildcard("#{@sources}/*")]
    is_same = File.read("#{target}.library") == {:ok, library}

    if "--force" in arguments or not is_same or Mix.Utils.stale?(inputs, [target]) do
      File.mkdir_p!(Path.dirname(target))
      build(library, target)
      File.write!("#{target}.library", library)
      {:ok, []}
    else
      {:noop, []}
    end
  end

  defp find_library do
    library = System.get_env("CANTER_LIBRARY") || from_command() || from_pkg_config()

    if library && File.regular?(library) do
      Path.expand(library)
    else
      Mix.raise("""
      Canter needs libcanter.so#{if library, do: ", and there is none at #{library}"}. Do one of these:

        * install Canter's wheel with pip, and put its `canter` command on the PATH
        * install a build of Canter with `cmake --install`, where pkg-config finds it
        * set CANTER_LIBRARY to the path of libcanter.so
      """)
    end
  end

  defp from_command, do: output_of("canter", ["plugin-path"])

  defp from_pkg_config do
    folder = output_of("pkg-config", ["--variable=libdir", "canter"])
    folder && Path.join(folder, "libcanter.so")
  end

  defp output_of(command, arguments) do
    with path when path != nil <- System.find_executable(command),
         {output, 0} <- System.cmd(path, arguments) do
      String.trim(output)
    else
      _ -> nil
    end
  end

  defp build(library, target) do
    [compiler | options] = OptionParser.split(System.get_env("CC", "cc"))

    System.find_executable(compiler) ||
      Mix.raise("Canter needs a C compiler, and found no #{compiler}. Install gcc, or set CC.")

    folder = Path.dirname(library)
    erts = Path.join(:code.root_dir(), "erts-#{:erlang.system_info(:version)}")
    # The header is in the wheel, in an installed tree, or in the checkout around this package.
    roots = [erts, folder, "#{folder}/..", "#{folder}/../..", "#{@sources}/../.."]

    # With nodelete, a call's thread can outlast a reload of the module.
    arguments =
      ~w(-O2 -Wall -shared -fPIC -fvisibility=hidden -pthread -Wl,-z,nodelete) ++
        Enum.map(roots, &"-I#{&1}/include") ++
        Path.wildcard("#{@sources}/*.c") ++
        [library, "-Xlinker", "-rpath=#{folder}", "-o", "#{target}.draft"]

    case System.cmd(compiler, options ++ arguments, stderr_to_stdout: true) do
      {_, 0} -> File.rename!("#{target}.draft", target)
      {output, _} -> Mix.raise("Canter's NIF did not build against #{library}:\n#{output}")
    end
  end
end
