defmodule Canter.DeviceTest do
  use ExUnit.Case
  alias Canter.{Cache, Device}

  test "the CPU comes first, and then the GPUs" do
    assert [%{device: :cpu, kind: "CPU"}, %{device: {:vulkan, 0}, problem: nil} | _] =
             Device.list()

    assert Device.statistics(:cpu).threads >= 1
  end

  test "a device that is not there raises" do
    assert_raise Canter.Error, ~r/no Vulkan device 99/, fn -> Device.statistics({:vulkan, 99}) end
    assert_raise ArgumentError, ~r/:cuda/, fn -> Device.statistics(:cuda) end
  end

  test "a full cache keeps what was used last" do
    Application.put_env(:canter, :cache_size, 8)
    on_exit(fn -> Application.delete_env(:canter, :cache_size) end)

    for number <- 1..100 do
      assert Cache.fetch({:cold, number}, fn -> number end) == number
      assert Cache.fetch(:hot, fn -> number end) == 1
    end

    assert :ets.info(Cache, :size) <= 8
  end
end
