# Rounds of 100 processes that call at once, on both devices. A fifth are killed in an endless loop,
# a fifth in a callback, and a fifth pass a wrong shape. Halfway, it makes the file that it is given,
# which loses the Vulkan device. Prints each round's outcomes, and the memory after it.
import Programs
alias Canter.Program

size = 100_000
[trigger] = System.argv()
programs = for it <- [:cpu, :vulkan], do: {it, double(it, size), endless(it, size), ask(it, size)}

work = fn number ->
  {device, doubling, endless, asking} = Enum.at(programs, rem(number, 2))

  try do
    x = ones(device, size)
    if rem(number, 5) < 2, do: :timer.kill_after(:rand.uniform(30))

    [y] =
      case rem(number, 5) do
        0 -> Program.call(endless, [x])
        1 -> Program.call(asking, [x], fn _, _ -> Process.sleep(:infinity) end)
        2 -> Program.call(doubling, [ones(device, 3)])
        3 -> Program.call(asking, [x], fn _, contents -> contents end)
        4 -> Program.call(doubling, [x])
      end

    [2.0] = read(y, 1)
    exit(:right)
  rescue
    error in Canter.Error -> exit(if error.message =~ "DEVICE_LOST", do: :lost, else: error.kind)
  end
end

rounds =
  for round <- 1..20 do
    if round == 11, do: File.touch!(trigger)
    monitors = for number <- 1..100, do: elem(spawn_monitor(fn -> work.(number) end), 1)
    outcomes = for monitor <- monitors, do: receive(do: ({:DOWN, ^monitor, _, _, why} -> why))
    true = eventually(fn -> bytes_in_use(:cpu) == 0 end)
    {Enum.frequencies(outcomes), resident_bytes()}
  end

IO.write(inspect(rounds, limit: :infinity))
