"""One graph, compiled for one set of sizes and strides, and called on PyTorch's own memory."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from canter import _native
from canter._torch import strides
from canter._torch.arrays import inverse
from canter._torch.errors import DataDependentError
from canter._torch.hlo import Builder, Value
from canter._torch.lowering import NO_FAILURE, Lowering, aten, base_of, is_view
from canter._torch.resident import Resident, is_on_gpu

# Makes one of the graph's outputs from a call's arguments and the tensors that the program has filled.
Output = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]


def _parameter(builder: Builder, tensor: torch.Tensor) -> Value:
    """Adds a parameter for the tensor's memory as it lies, and returns the view of it that the tensor is."""
    shape, steps = tuple(tensor.shape), tensor.stride()
    if not strides.is_dense(shape, steps):
        return strides.from_memory(builder.parameter([strides.span(shape, steps)], tensor.dtype), shape, steps)
    order = strides.memory_order(shape, steps)
    return builder.parameter((shape[axis] for axis in order), tensor.dtype).permute(inverse(order))


class Specialized:
    def __init__(
        self, module: GraphModule, arguments: Sequence[Any], variables: Collection[int], options: Mapping[str, Any]
    ) -> None:
        """The integers at the places `variables` are passed on each call. Other numbers are compiled in."""
        builder = Builder()
        lowering = Lowering(builder, checked=True)
        self._places: list[int] = []  # For each parameter, its argument.
        self._variables = list(variables)
        self._allocations: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]] = []
        self._in_place: list[int] = []  # The arguments that the last results overwrite.
        self._copied_back: list[tuple[int, Output]] = []
        self._outputs: list[Output] = []

        inputs, given = module.graph.find_nodes(op="placeholder"), list(arguments)
        for place, (node, argument) in enumerate(zip(inputs, arguments, strict=True)):
            if isinstance(argument, torch.Tensor):
                lowering.learn_sizes(node.meta["val"], argument)
            if place in variables or (isinstance(argument, torch.Tensor) and node.users):
                self._places.append(place)
                given[place] = (
                    builder.parameter((), torch.int64) if place in variables else _parameter(builder, argument)
                )
        lowering.run(module, given)
        self._is_random, self._failures = lowering.seed is not None, lowering.failures
        options = dict(options)
        freezes = options.pop("frozen_weights", False) and is_on_gpu(options)
        weights = {
            parameter: place
            for parameter, place in zip(builder.parameters, self._places, strict=False)
            if freezes and isinstance(arguments[place], torch.nn.Parameter) and inputs[place] not in lowering.mutations
        }
        text = _Results(self, lowering, module).finish(arguments, weights)
        self._executable: Any = Resident(text, options) if weights else _native.Executable(text, **options)
        self._frozen = {parameter.variable: place for parameter, place in weights.items()}
        self._places = [place for place in self._places if place not in weights.values()]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        tensors = arguments
        if self._variables:
            tensors = list(arguments)
            for place in self._variables:
                tensors[place] = torch.tensor(arguments[place], dtype=torch.int64, device="cpu")
        inputs = [tensors[place].data_ptr() for place in self._places]
        if self._is_random:
            seed = torch.randint(2**63 - 1, (2,), device="cpu")
            inputs.append(seed.data_ptr())
        filled = [
            torch.empty_strided(shape, steps, dtype=dtype, device="cpu") for shape, steps, dtype in self._allocations
        ]
        run = self._executable
        if self._frozen:  # Modules of one class share a graph, so each call may bring other weights.
            run = run.bind({name: arguments[place] for name, place in self._frozen.items()})
        run(inputs, [x.data_ptr() for x in filled] + [tensors[k].data_ptr() for k in self._in_place])
        if self._failures and (status := filled[-1].item()) != NO_FAILURE:
            raise self._failures[status].kind(self._failures[status].message)
        for place, output in self._copied_back:
            arguments[place].detach().copy_(output(arguments, filled))
        return [output(arguments, filled) for output in self._outputs]


class _Results:
    """Chooses the program's results. Outputs that share memory in eager PyTorch share it here too."""

    def __init__(self, call: Specialized, lowering: Lowering, module: GraphModule) -> None:
        self.call, self.lowering = call, lowering
        self.places = {node: place for place, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        self.values: list[Value] = []
        self.stored: dict[Node, Output] = {}
        outputs = module.graph.output_node().args[0]
        self.sharers = Counter(base_of(node) for node in set(outputs) if isinstance(node, Node))
        call._outputs = [self.output(node) for node in outputs]

    def finish(self, arguments: Sequence[Any], variables: Collection[Value]) -> str:
        call, lowering, updates = self.call, self.lowering, []
        for node, value in lowering.mutations.items():
            place = self.places[node]
            steps = arguments[place].stride()
            if strides.is_dense(value.shape, steps):
                call._in_place.append(place)
                updates.append(value.permute(strides.memory_order(value.shape, steps)))
            else:
                call._copied_back.append((place, self.store(value, steps)))
        if lowering.failures:
            self.store(lowering.status, ())
        parameters = (lowering.builder.parameters[call._places.index(place)] for place in call._in_place)
        return lowering.builder.module(self.values + updates, dict(enumerate(parameters, len(self.values))), variables)

    def store(self, value: Value, steps: Sequence[int]) -> Output:
        order, place = strides.memory_order(value.shape, steps), len(self.values)
        steps = steps if strides.is_dense(value.shape, steps) else strides.dense_strides(value.shape, order)
        self.values.append(value.permute(order))
        self.call._allocations.append((value.shape, tuple(steps), value.dtype))
        return lambda _, filled: filled[place]

    def output(self, node: Any) -> Output:
        if not isinstance(node, Node):
            return lambda *_: node
        if node in self.places:
            place = self.places[node]
            return lambda arguments, _: arguments[place]
        if node.target is aten.copy_.default:
            return self.output(node.args[0])
        base, value = base_of(node), self.lowering.values[node]
        if is_view(node) and (base in self.places or self.sharers[base] > 1):
            return self.view(node)
        if not isinstance(value, Value):
            return lambda *_: value
        if not isinstance(node.meta["val"], torch.Tensor):
            scalar = self.store(value, ())
            return lambda *sources: scalar(*sources).item()
        if node not in self.stored:
            self.stored[node] = self.store(value, self.lowering.strides(node))
        return self.stored[node]

    def view(self, node: Node) -> Output:
        """Has PyTorch make the view, which moves no data."""
        operand, (rest, named) = self.output(node.args[0]), self.lowering.read((node.args[1:], node.kwargs))
        if any(isinstance(x, Value) for x in rest):
            raise DataDependentError
        function = torch.reshape if node.target in (aten.view.default, aten._unsafe_view.default) else node.target
        return lambda *sources: function(operand(*sources), *rest, **named)
