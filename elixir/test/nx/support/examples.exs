defmodule Examples do
  @moduledoc """
  Runs a module's doctests, comparing floats with a tolerance. ExUnit's own compare text.
  """
  import ExUnit.Assertions

  @float ~r/[-+]?\d+\.\d+(?:e[-+]?\d+)?/

  @doc "Gives a name and the steps of each doctest. A step is some code and what it should print."
  def of(module) do
    {:docs_v1, _, _, _, moduledoc, _, entries} = Code.fetch_docs(module)
    docs = for {{_, name, arity}, _, _, doc, _} <- entries, do: {"#{name}/#{arity}", doc}

    for {owner, %{"en" => text}} <- [{"module", moduledoc} | docs],
        paragraphs = Regex.scan(~r/^ *iex>.*(?:\n *(?!```)\S.*)*/m, text),
        {[paragraph], number} <- Enum.with_index(paragraphs, 1),
        do: {"#{inspect(module)} #{owner} #{number}", steps(paragraph)}
  end

  defp steps(paragraph) do
    for step <- String.split(paragraph, ~r/^ *iex>/m, trim: true) do
      [first | rest] = step |> String.split("\n", trim: true) |> Enum.map(&String.trim/1)
      {more, output} = Enum.split_while(rest, &String.starts_with?(&1, "...>"))
      code = [first | Enum.map(more, &String.replace_prefix(&1, "...>", ""))]
      {Enum.join(code, "\n"), Enum.join(output, "\n")}
    end
  end

  @doc "Floats may differ by `units` in the last place of the largest among them."
  def run(steps, units),
    do: Enum.reduce(steps, {[], Code.env_for_eval([])}, &run_step(&1, &2, units))

  defp run_step({code, "** (" <> expected}, state, _units) do
    [name, message] = String.split(expected, ") ", parts: 2)
    error = assert_raise Module.concat([name]), fn -> evaluate(code, state) end
    assert_reads_like(Exception.message(error), message, 0)
    state
  end

  defp run_step({code, expected}, state, units) do
    {value, state} = evaluate(code, state)

    cond do
      expected == "" -> :ok
      expected =~ ~r/^#[A-Z]/ -> assert_reads_like(inspect(value), expected, units)
      true -> assert_reads_like(whole(value), whole(elem(evaluate(expected, state), 0)), units)
    end

    state
  end

  defp evaluate(code, {binding, env}) do
    {value, binding, env} = Code.eval_quoted_with_env(Code.string_to_quoted!(code), binding, env)
    {value, {binding, env}}
  end

  defp whole(value), do: inspect(value, limit: :infinity)

  defp assert_reads_like(actual, expected, units),
    do: assert(reads_like?(actual, expected, units), "expected #{expected}\ngot #{actual}")

  def reads_like?(actual, expected, units) do
    [{text, numbers}, {expected_text, expected_numbers}] = Enum.map([actual, expected], &parse/1)
    largest = Enum.reduce(expected_numbers, 0, &max(abs(&1), &2))
    bound = units * largest * epsilon(expected)
    are_close = Enum.all?(Enum.zip_with(numbers, expected_numbers, &(abs(&1 - &2) <= bound)))
    text == expected_text and are_close
  end

  defp parse(text) do
    numbers = for [number] <- Regex.scan(@float, text), do: elem(Float.parse(number), 0)
    {text |> String.replace(@float, "0.0") |> String.replace(~r/\s/, ""), numbers}
  end

  defp epsilon(text) do
    cond do
      text =~ "bf16" -> 2 ** -7
      text =~ "f16" -> 2 ** -10
      text =~ ~r/f64|c128/ -> 2 ** -52
      true -> 2 ** -23
    end
  end
end
