defmodule Canter.Cache do
  @moduledoc false
  # What has been compiled, for all processes. When it is full, the half that has been unused for
  # longest goes.
  use Agent

  @default_size 4096

  @spec start_link(term()) :: Agent.on_start()
  def start_link(_) do
    options = [:named_table, :public, read_concurrency: true, write_concurrency: true]
    Agent.start_link(fn -> :ets.new(__MODULE__, options) end, name: __MODULE__)
  end

  @spec fetch(term(), (-> value)) :: value when value: var
  def fetch(key, make) do
    now = :erlang.unique_integer([:monotonic])

    case :ets.lookup_element(__MODULE__, key, 3, :missing) do
      :missing ->
        value = make.()
        :ets.insert(__MODULE__, {key, now, value})
        trim(Application.get_env(:canter, :cache_size, @default_size))
        value

      value ->
        :ets.update_element(__MODULE__, key, {2, now})
        value
    end
  end

  defp trim(most) do
    with true <- :ets.info(__MODULE__, :size) > most,
         times = :ets.select(__MODULE__, [{{:_, :"$1", :_}, [], [:"$1"]}]),
         [last | _] <- times |> Enum.sort(:desc) |> Enum.drop(div(most, 2)) do
      :ets.select_delete(__MODULE__, [{{:_, :"$1", :_}, [{:"=<", :"$1", last}], [true]}])
    end
  end
end
