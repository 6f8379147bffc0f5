defmodule Canter.ProgramTest do
  use ExUnit.Case, parameterize: [%{device: :cpu}, %{device: :vulkan}]
  import Programs
  alias Canter.{Buffer, Device, Program}

  @large 1_000_000

  test "results stay on the device for the next call", %{device: device} do
    {program, x} = {double(device, 3), upload(device, [1, 2, 3])}
    uploaded = Device.statistics(device).bytes_uploaded
    assert uploaded >= 12
    [y] = Program.call(program, Program.call(program, [x]))
    assert {read(x), read(y), read(y, 2)} == {[1, 2, 3], [4, 8, 12], [4, 8]}
    assert Device.statistics(device).bytes_uploaded == uploaded
  end

  test "wrong arguments raise", %{device: device} do
    program = double(device, 3)
    elsewhere = if device == :cpu, do: :vulkan, else: :cpu

    for {arguments, message} <- [
          {[], ~r/needs 1 argument/},
          {[upload(device, [1, 2])], ~r/must be 3xf32, but is 2xf32/},
          {[upload(elsewhere, [1, 2, 3])], ~r/but the program is on/}
        ] do
      assert_raise Canter.Error, message, fn -> Program.call(program, arguments) end
    end

    assert_raise ArgumentError, fn ->
      Program.call(program, [%Buffer{ref: make_ref(), device: device}])
    end

    assert_raise Canter.Error, ~r/size/, fn -> Buffer.upload(device, {:f, 32}, [2], <<0>>) end

    assert_raise Canter.Error, ~r/<program>:1/, fn ->
      Program.compile("func.func @main(", device)
    end
  end

  test "a tensor that is too large for the device raises", %{device: device} do
    source = """
    func.func @main() -> tensor<1000000x1000000xf32> {
      %0 = stablehlo.iota dim = 0 : tensor<1000000x1000000xf32>
      return %0 : tensor<1000000x1000000xf32>
    }
    """

    error = assert_raise Canter.Error, fn -> Program.call(Program.compile(source, device), []) end
    assert error.kind in [:exhausted, :unsupported]
  end

  test "a deallocated buffer is freed at once, and using it raises", %{device: device} do
    {program, x} = {double(device, @large), ones(device, @large)}
    before = bytes_in_use(device)
    assert Buffer.deallocate(x) == :ok
    assert bytes_in_use(device) <= before - 4 * @large
    assert Buffer.deallocate(x) == :already_deallocated
    assert_raise Canter.Error, ~r/deallocated/, fn -> read(x) end
    assert_raise Canter.Error, ~r/deallocated/, fn -> Program.call(program, [x]) end
  end

  test "a loop that makes large buffers and little garbage stays small", %{device: device} do
    {program, x} = {double(device, @large), ones(device, @large)}
    before = bytes_in_use(device)

    for _ <- 1..100 do
      Buffer.make_room(4 * @large)
      Program.call(program, [x])
      assert bytes_in_use(device) < before + 100_000_000
    end
  end

  test "a callback runs in the caller, and may use Canter", %{device: device} do
    {doubling, caller} = {double(device, 2), self()}

    callback = fn "0", [contents] ->
      assert self() == caller
      [y] = Program.call(doubling, [Buffer.upload(device, {:f, 32}, [2], contents)])
      [Buffer.download(y, 8)]
    end

    assert [y] = Program.call(ask(device, 2), [upload(device, [1, 2])], callback)
    assert read(y) == [3, 6]
  end

  test "a callback that fails ends its call in the same way", %{device: device} do
    call = &Program.call(ask(device, 2), [upload(device, [1, 2])], &1)
    assert_raise KeyError, fn -> call.(fn config, _ -> Map.fetch!(Map.new([]), config) end) end
    assert catch_throw(call.(fn _, _ -> throw(:enough) end)) == :enough
    assert_raise Canter.Error, ~r/right size/, fn -> call.(fn _, _ -> [<<0>>] end) end
    assert_raise Canter.Error, ~r/needs a context that has a callback/, fn -> call.(nil) end
    refute_received _
  end

  for kind <- [:looping, :in_callback] do
    test "killing a process cancels its call: #{kind}", %{device: device} do
      program =
        if unquote(kind == :looping), do: endless(device, @large), else: ask(device, @large)

      callback = if unquote(kind != :looping), do: fn _, _ -> Process.sleep(:infinity) end
      :erlang.garbage_collect()
      before = bytes_in_use(device)
      caller = spawn(fn -> Program.call(program, [ones(device, @large)], callback) end)
      assert eventually(fn -> bytes_in_use(device) >= before + 8 * @large end)
      Process.exit(caller, :kill)
      assert eventually(fn -> bytes_in_use(device) <= before end)
    end
  end
end
