defmodule Programs do
  @moduledoc "Small programs on vectors of f32, and their tensors."
  alias Canter.{Buffer, HLO, Program}

  @f32 {:f, 32}

  def floats(numbers), do: for(x <- numbers, into: <<>>, do: <<x::float-32-native>>)
  def upload(device, numbers), do: Buffer.upload(device, @f32, [length(numbers)], floats(numbers))
  def ones(device, size), do: Buffer.upload(device, @f32, [size], :binary.copy(floats([1]), size))

  def read(buffer, most \\ 1000),
    do: for(<<x::float-32-native <- Buffer.download(buffer, 4 * most)>>, do: x)

  def double(device, size), do: compile(device, size, &[add(&1, &1)])

  # Adds what the callback makes of the vector.
  def ask(device, size),
    do: compile(device, size, &[add(&1, hd(HLO.call_host([&1], [HLO.spec(&1)], nil)))])

  # Takes sines for as long as the first element is a number.
  def endless(device, size) do
    compile(device, size, fn x ->
      specs = [HLO.spec(x)]
      step = HLO.region(specs, &[HLO.op("sine", &1, hd(specs))])
      HLO.ops("while", [x], specs, [], [HLO.region(specs, &starts_with_number/1), step])
    end)
  end

  def resident_bytes do
    [_, kilobytes] = Regex.run(~r/VmRSS:\s*(\d+)/, File.read!("/proc/self/status"))
    String.to_integer(kilobytes) * 1024
  end

  def bytes_in_use(device), do: Canter.Device.statistics(device).bytes_in_use

  # Whether the condition comes to hold. What a dead process held is freed a little later.
  def eventually(condition, tries \\ 2000) do
    :erlang.garbage_collect()
    condition.() or (tries > 0 and Process.sleep(10) == :ok and eventually(condition, tries - 1))
  end

  defp starts_with_number([x]) do
    first =
      HLO.op("slice", [x], {@f32, [1]}, start_indices: [0], limit_indices: [1], strides: [1])

    first = HLO.op("reshape", [first], {@f32, []})
    equal = [comparison_direction: HLO.enum("comparison_direction", "EQ")]
    [HLO.op("compare", [first, first], {:pred, []}, equal)]
  end

  defp add(a, b), do: HLO.op("add", [a, b], HLO.spec(a))

  defp compile(device, size, body),
    do: Program.compile(HLO.module(fn -> body.(HLO.argument(0, {@f32, [size]})) end).text, device)
end
