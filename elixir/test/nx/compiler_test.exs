defmodule Canter.CompilerTest do
  use NxCase

  defn collatz_steps(n) do
    {_, steps} =
      while {n, steps = 0}, n != 1 do
        {if(rem(n, 2) == 0, do: div(n, 2), else: 3 * n + 1), steps + 1}
      end

    steps
  end

  defn branches(x, y) do
    shared = Nx.exp(x)

    {a, b} =
      cond do
        Nx.sum(x) > 10 -> {shared + y, 1}
        Nx.sum(shared) > 10 -> {if(y > 0, do: shared, else: -x), 2.5}
        true -> {y, y}
      end

    %{total: a + shared, other: b}
  end

  defn count_down(n) do
    while n, n > 0 do
      hook(n, :seen) - 1
    end
  end

  defn hooked_once(x) do
    y = hook(x * 2, fn y -> send(self(), {:doubled, Nx.to_number(y)}) end)
    if(x > 0, do: y + 1, else: y - 1) + y
  end

  defn with_token(x) do
    {token, _} = hook_token(create_token(), %{pair: {x, x + 1}}, :shown)
    attach_token(token, -x)
  end

  defn on_host(x) do
    Nx.runtime_call({x, Nx.template({}, :s32)}, x, [axes: [0]], &turn/2)
  end

  def turn(x, options), do: {Nx.reverse(x, options), Nx.tensor(Nx.size(x))}

  test "loops and branches" do
    assert Nx.to_number(collatz_steps(27)) == 111
    assert Nx.to_list(collatz_steps(Nx.vectorize(Nx.tensor([1, 6, 7]), :start))) == [0, 8, 16]

    for x <- [[20.0, 1.0], [3.0, 1.0], [0.0, 0.0]],
        y <- [1, -1],
        do: assert_agrees(&branches/2, [Nx.tensor(x), Nx.tensor(y)])
  end

  test "hooks run in order, once each, in the caller" do
    Nx.Defn.jit_apply(&count_down/1, [3], hooks: %{seen: &send(self(), Nx.to_number(&1))})
    assert Nx.to_number(count_down(3)) == 0
    assert Nx.to_number(hooked_once(4)) == 17
    assert Process.info(self(), :messages) == {:messages, [3, 2, 1, {:doubled, 8}]}
  end

  test "a token's hook gets its container" do
    show = fn %{pair: {a, b}} -> send(self(), Enum.map([a, b], &Nx.to_number/1)) end
    assert Nx.to_number(Nx.Defn.jit_apply(&with_token/1, [1], hooks: %{shown: show})) == -1
    assert_received [1, 2]
  end

  test "an error in a hook keeps its stack" do
    Nx.Defn.jit_apply(&count_down/1, [1], hooks: %{seen: &Nx.reshape(&1, {2})})
    flunk("the hook did not raise")
  rescue
    ArgumentError -> assert Enum.any?(__STACKTRACE__, &match?({Nx, :reshape, _, _}, &1))
  end

  test "runtime_call, in each kind of type" do
    for type <- [:f32, :bf16, :c64, :s64, :u4, :s4, :s2],
        do: assert_agrees(&on_host/1, [Nx.tensor([1, 0, 0, -1], type: type)])
  end

  test "a function is traced once for each shape" do
    unique = make_ref()
    function = Nx.Defn.jit(fn x -> tap(x, fn _ -> send(self(), unique) end) end)
    for shape <- [{2}, {3}, {2}], do: function.(Nx.iota(shape))
    assert Process.info(self(), :messages) == {:messages, [unique, unique]}
  end

  test "weights go to the device once, and unread arguments never", %{device: device} do
    weights = normal({64, 64})
    unread = Nx.iota({1000}, backend: Nx.BinaryBackend)
    uploaded = Canter.Device.statistics(device).bytes_uploaded
    for _ <- 1..2, do: Nx.Defn.jit(fn w, _ -> Nx.dot(w, w) end).(weights, unread)
    assert Canter.Device.statistics(device).bytes_uploaded == uploaded
  end

  test "a serving's partitions run on the device", %{device: device} do
    serving = Nx.Serving.jit(&Nx.negate/1, compiler: Canter, device: device, max_concurrency: 2)
    start_supervised!({Nx.Serving, name: __MODULE__, serving: serving, partitions: true})
    result = Nx.Serving.batched_run(__MODULE__, Nx.Batch.stack([Nx.tensor([1, 2])]))
    assert Nx.to_list(result) == [[-1, -2]]
    assert result.data.buffer.device == Canter.Device.open!(device)
  end
end
