defmodule Canter.Lowering do
  @moduledoc false
  # From Nx.Defn.Expr to StableHLO. This module has the syntax nodes and their scopes. The others in
  # lowering/ have the ops, which get the result's spec and their arguments already lowered.
  alias Canter.{HLO, Tensors}
  alias Canter.Lowering.{Arrays, Blocks, Elementwise, LinearAlgebra, Movement, Reductions}
  alias Nx.Defn.{Expr, Tree}

  # `ids` has the nodes that belong to this scope or one around it, and `values` those lowered so
  # far. `parameters` is a tuple of values, or :arguments for those of the whole function.
  defstruct [:ids, :parameters, :hook_names, values: %{}]

  @modules for module <- [Elementwise, LinearAlgebra, Movement, Reductions],
               op <- module.ops(),
               into: %{},
               do: {op, module}

  @spec lower(Nx.Container.t(), [atom()]) :: [HLO.t()]
  def lower(expression, hook_names),
    do: isolated(expression, :arguments, %__MODULE__{hook_names: hook_names})

  # An expression that sees only its own parameters.
  defp isolated(expression, parameters, scope) do
    parameters = if is_list(parameters), do: List.to_tuple(parameters), else: parameters
    nested(expression, %{scope | ids: %{}, values: %{}, parameters: parameters})
  end

  # One that also sees the scope's values, but adds none to them.
  defp nested(expression, scope) do
    {values, _} = leaves(expression, %{scope | ids: Tree.scope_ids(expression, scope.ids)})
    values
  end

  defp leaves(container, scope), do: Enum.map_reduce(Tensors.leaves(container), scope, &value/2)

  defp value(%Nx.Tensor{data: %Expr{id: id, op: op, args: args}} = tensor, scope) do
    case scope.values do
      %{^id => value} ->
        {value, scope}

      %{} ->
        {value, scope} = node(op, args, tensor, scope)
        {value, put_in(scope.values[id], value)}
    end
  end

  defp value(other, scope), do: value(Expr.tensor(other), scope)

  defp node(:parameter, [number], tensor, %{parameters: :arguments} = scope),
    do: {HLO.argument(number, Tensors.spec(tensor)), scope}

  defp node(:parameter, [number], _tensor, scope), do: {elem(scope.parameters, number), scope}

  defp node(:constant, [number], tensor, scope),
    do: {Arrays.full(number, Tensors.spec(tensor)), scope}

  defp node(:tensor, [contents], _tensor, scope), do: {Arrays.constant(contents), scope}

  defp node(:metadata, [inner, _metadata], tensor, scope) do
    {values, scope} = leaves(inner, scope)
    {pack(values, tensor), scope}
  end

  defp node(:elem, [tuple, position], _tensor, scope) do
    {values, scope} = value(tuple, scope)
    {elem(values, position), scope}
  end

  defp node(:fun, [_parameters, body, _mfa], _tensor, scope),
    do: {&hd(isolated(body, &1, scope)), scope}

  defp node(:while, [initial, _parameters, condition, body], tensor, scope) do
    {carries, scope} = leaves(initial, scope)
    specs = Enum.map(carries, &HLO.spec/1)
    test = HLO.region(specs, &[Arrays.truth(hd(isolated(condition, &1, scope)))])

    step =
      HLO.region(
        specs,
        &Enum.zip_with(isolated(body, &1, scope), specs, fn x, spec -> Arrays.fit(x, spec) end)
      )

    {pack(HLO.ops("while", carries, specs, [], [test, step]), tensor), scope}
  end

  defp node(:cond, [clauses, last], tensor, scope) do
    {_, scope} = lower_shared(tensor, {%{}, scope})
    specs = Enum.map(Tensors.leaves(last), &Tensors.spec/1)
    {pack(branch(clauses, last, specs, scope), tensor), scope}
  end

  defp node(:hook, [data, hook, _template, _ref], tensor, scope) do
    {values, scope} = leaves(data, scope)
    {pack(values, tensor), call_hook(hook, data, scope)}
  end

  defp node(:runtime_call, [input, function, output, options], tensor, scope) do
    {operands, scope} = leaves(input, scope)
    specs = Enum.map(Tensors.leaves(output), &Tensors.spec/1)
    callback = {:runtime_call, function, options, Tensors.templates(input), output}
    {pack(HLO.call_host(operands, specs, callback), tensor), scope}
  end

  defp node(:block, [block, arguments, default, _function], tensor, scope) do
    {operands, scope} = arguments |> Enum.reject(&is_list/1) |> Enum.map_reduce(scope, &value/2)
    specs = Enum.map(Tensors.leaves(default), &Tensors.spec/1)

    {pack(Blocks.lower(block, specs, operands) || isolated(default, operands, scope), tensor),
     scope}
  end

  defp node(op, _args, tensor, scope) do
    module = @modules[op] || raise Canter.Error, kind: :unsupported, message: "no op #{op}"
    {arguments, scope} = Tree.apply_args(tensor, :scope, scope, &value/2)
    {module.lower(op, Tensors.spec(tensor), arguments), scope}
  end

  defp pack(values, %{type: {:tuple, _}}), do: List.to_tuple(values)
  defp pack([value], _tensor), do: value

  # What a cond's branches share with the scope around them is computed there, once.
  defp lower_shared(%{data: %Expr{id: id}} = tensor, {seen, scope}) do
    {_, state} =
      Tree.apply_args(tensor, :scope, {Map.put(seen, id, true), scope}, fn
        %{data: %Expr{id: id, op: op}} = operand, {seen, scope} = state when op != :fun ->
          cond do
            is_map_key(seen, id) -> {operand, state}
            is_map_key(scope.ids, id) -> {operand, {seen, elem(value(operand, scope), 1)}}
            true -> {operand, lower_shared(operand, state)}
          end

        other, state ->
          {other, state}
      end)

    state
  end

  defp branch([], last, specs, scope),
    do: Enum.zip_with(nested(last, scope), specs, &Arrays.fit/2)

  defp branch([{condition, body} | clauses], last, specs, scope) do
    {holds, scope} = value(condition, %{scope | ids: Tree.scope_ids(condition, scope.ids)})
    if_so = HLO.region([], fn [] -> branch([], body, specs, scope) end)
    if_not = HLO.region([], fn [] -> branch(clauses, last, specs, scope) end)
    HLO.ops("if", [Arrays.truth(holds)], specs, [], [if_so, if_not])
  end

  defp call_hook({:token_hook, shown, hook}, _data, scope), do: call_hook(hook, shown, scope)

  defp call_hook({:fn, function}, shown, scope),
    do: call_hook({:named, nil, function}, shown, scope)

  defp call_hook({:named, name, function}, shown, scope) do
    {operands, scope} = leaves(shown, scope)

    if function != nil or name in scope.hook_names,
      do: HLO.call_host(operands, [], {:hook, name, function, Tensors.templates(shown)})

    scope
  end
end
