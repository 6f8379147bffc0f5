defmodule Canter.NewVMTest do
  use ExUnit.Case

  @package Path.expand("../..", __DIR__)

  setup do
    folder =
      Path.join(System.tmp_dir!(), "canter-#{System.pid()}-#{System.unique_integer([:positive])}")

    File.mkdir!(folder)
    on_exit(fn -> File.rm_rf!(folder) end)
    %{folder: folder}
  end

  test "a crowd of callers and a lost device leave the VM running, and flat", %{folder: folder} do
    trigger = Path.join(folder, "lost")

    environment = %{
      "VK_INSTANCE_LAYERS" => "VK_LAYER_CANTER_test",
      "VK_ADD_LAYER_PATH" => Path.expand("../build/release/tests/vulkan", @package),
      "TEST_VULKAN_FAIL" => "vkQueueSubmit:-4",
      "TEST_VULKAN_FAIL_ONCE_MADE" => trigger
    }

    arguments = [
      "-pa",
      Application.app_dir(:canter, "ebin"),
      "-r",
      "#{__DIR__}/support/programs.exs",
      "#{__DIR__}/support/crowd.exs",
      trigger
    ]

    assert {output, 0} = System.cmd("elixir", arguments, env: environment)
    {outcomes, memory} = output |> Code.eval_string() |> elem(0) |> Enum.unzip()

    assert Enum.uniq(Enum.take(outcomes, 10)) == [%{killed: 40, invalid: 20, right: 40}]

    for round <- Enum.drop(outcomes, 10) do
      assert %{right: 20, lost: lost} = round
      assert lost >= 20 and Map.keys(round) -- [:right, :lost, :killed, :invalid] == []
    end

    # A round makes about 100 MB of buffers, and how many are alive at once varies.
    assert Enum.max(Enum.drop(memory, 5)) < Enum.max(Enum.take(memory, 5)) + 150_000_000
  end

  describe "a new project with the package as a dependency" do
    setup %{folder: folder} do
      File.write!(Path.join(folder, "mix.exs"), """
      defmodule User.MixProject do
        use Mix.Project
        def project, do: [app: :user, version: "1.0.0", deps: [{:canter, path: #{inspect(@package)}}]]
      end
      """)

      if Enum.any?(Mix.Project.config()[:deps]), do: {_, 0} = mix(folder, ["deps.get"])
      :ok
    end

    test "finds the library by the command, and calls it", %{folder: folder} do
      library = System.fetch_env!("CANTER_LIBRARY")
      path = "#{Path.dirname(library)}/bin:#{System.get_env("PATH")}"
      arguments = ["run", "-e", "IO.inspect(hd(Canter.Device.list()).device)"]
      assert {output, 0} = mix(folder, arguments, %{"CANTER_LIBRARY" => nil, "PATH" => path})
      assert output =~ ~r/:cpu\n$/
    end

    test "says what to install if there is no library", %{folder: folder} do
      assert {output, 1} = mix(folder, ["compile"], %{"CANTER_LIBRARY" => "missing.so"})
      assert output =~ "none at missing.so" and output =~ "install Canter's wheel"
    end

    @tag skip: not Code.ensure_loaded?(Nx) && "needs Nx"
    test "runs a defn with only its configuration changed", %{folder: folder} do
      Enum.each(~w(config lib), &File.mkdir!(Path.join(folder, &1)))

      File.write!(Path.join(folder, "config/config.exs"), """
      import Config
      config :nx, default_backend: {Canter.Backend, device: :vulkan}, default_defn_options: [compiler: Canter]
      """)

      File.write!(Path.join(folder, "lib/norm.ex"), """
      defmodule Norm do
        import Nx.Defn
        defn of(x), do: Nx.sqrt(Nx.sum(x * x))
      end
      """)

      code = "y = Norm.of(Nx.tensor([3, 4])); IO.inspect({y.data.buffer.device, Nx.to_number(y)})"
      assert {output, 0} = mix(folder, ["run", "-e", code])
      assert output =~ "{{:vulkan, 0}, 5.0}"
    end
  end

  defp mix(folder, arguments, environment \\ %{}) do
    environment = Map.merge(%{"MIX_BUILD_ROOT" => nil, "MIX_DEPS_PATH" => nil}, environment)
    System.cmd("mix", arguments, cd: folder, env: environment, stderr_to_stdout: true)
  end
end
