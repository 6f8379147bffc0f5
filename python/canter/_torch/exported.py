"""An ExportedProgram as StableHLO text and named state, for compiling ahead of time."""

import copy
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from canter._torch import sizes
from canter._torch.buckets import shapes_option
from canter._torch.decompositions import check_supported, decompositions
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder, Value
from canter._torch.lowering import NO_FAILURE, Lowering
from canter._torch.sizes import Dim, SymbolicSizeError

GENERATOR = "canter.rng"
STATE_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@dataclass
class Imported:
    text: str  # @main(*state, *inputs) -> (*outputs, *mutated), all row-major
    state: dict[str, torch.Tensor]  # The parameters, buffers and constants that it uses.
    mutated: list[str]
    inputs: list[str]
    shapes: str | None  # The compiler's option, if sizes vary.


def import_program(program: ExportedProgram) -> Imported:
    """If a check fails, so does the call, and the state stays as it was."""
    originals = {**program.state_dict, **program.constants}
    ranges = _ranges_of(program)
    program = _without_aliases(program).run_decompositions(decompositions())
    check_supported(program.graph_module)
    try:
        return _lower(program, originals, ranges)
    except SymbolicSizeError as error:
        raise UnsupportedError(f"{error}; export this program with fixed sizes") from None


def _input_sizes(program: ExportedProgram) -> Iterator[tuple[str, torch.SymInt]]:
    """The symbolic sizes of the inputs, each with a name for people."""
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                yield f"{node.name}_{axis}", size


def _ranges_of(program: ExportedProgram) -> dict[Any, Dim]:
    """A symbol for each of the program's `dynamic_shapes`, named for the first input and axis that has it."""
    symbols: dict[Any, Dim] = {}
    for name, size in _input_sizes(program):
        for symbol in size.node.expr.free_symbols - symbols.keys():
            known = program.range_constraints[symbol]
            if not known.upper.is_Integer:
                raise UnsupportedError(f"the size {name} has no upper bound; give its torch.export.Dim a max")
            symbols[symbol] = sizes.symbol(name, int(known.lower), int(known.upper))
    return symbols


def _is_symmetric_zero_point(node: Node, name: str, tensors: Mapping[str, torch.Tensor]) -> bool:
    """PT2E gives even symmetric weights a buffer of zero points. Without it, their products need no correction."""
    only_dequantises = all(
        str(user.target) == "quantized_decomposed.dequantize_per_channel.default" and user.args[2] is node
        for user in node.users
    )
    return bool(re.search(r"(^|\.)_zero_point_\d+$", name)) and only_dequantises and not tensors[name].any()


def _lower(program: ExportedProgram, originals: Mapping[str, torch.Tensor], symbols: Mapping[Any, Dim]) -> Imported:
    signature, builder = program.graph_signature, Builder()
    lowering = Lowering(builder, checked=True, symbols=symbols)
    tensors = {**program.state_dict, **program.constants, **originals}
    changed = [spec.target for spec in signature.output_specs if spec.kind in STATE_CHANGES]
    state: dict[str, Value] = {}
    inputs: dict[str, Value] = {}
    given: list[Any] = []
    for spec, node in zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        traced, is_input = node.meta.get("val"), spec.kind == InputKind.USER_INPUT
        if spec.kind == InputKind.TOKEN:
            given.append(builder.constant([]))
        elif isinstance(traced, torch.SymInt):
            given.append(inputs.setdefault(node.name, builder.parameter((), torch.int64)))
        elif not isinstance(traced, torch.Tensor):
            given.append(traced)
        elif not is_input and spec.target not in changed and _is_symmetric_zero_point(node, spec.target, tensors):
            given.append(None)
        elif is_input or node.users or spec.target in changed:
            given.append(builder.parameter(map(lowering.concrete, traced.shape), traced.dtype))
            (inputs if is_input else state)[node.name if is_input else spec.target] = given[-1]
        else:
            given.append(None)

    outputs, mutated = [], {}
    for spec, result in zip(signature.output_specs, lowering.run(program.graph_module, given), strict=True):
        if spec.kind in STATE_CHANGES:
            mutated[spec.target] = result.to(state[spec.target].dtype).expand(state[spec.target].shape)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise UnsupportedError(f"the module writes to its input {spec.target}; keep that tensor in a buffer")
        elif result is not None and spec.kind != OutputKind.TOKEN:
            outputs.append(result if isinstance(result, Value) else builder.constant(result))
    if lowering.seed is not None:
        state[GENERATOR], mutated[GENERATOR] = lowering.seed, lowering.generator
        tensors[GENERATOR] = torch.tensor([torch.initial_seed(), 0], dtype=torch.uint64)
    if lowering.failures:
        _fail_on_status(lowering, [state[name] for name in mutated])

    builder.parameters = [*state.values(), *inputs.values()]
    donors = {len(outputs) + place: state[name] for place, name in enumerate(mutated)}
    text = builder.module([*outputs, *mutated.values()], donors)
    values = {name: tensors[name].detach().contiguous() for name in state}
    ranges = {name: (int(it.low), int(it.high)) for name, it in sizes.symbols_in(symbols.values()).items()}
    shapes = shapes_option([x.type for x in builder.parameters], ranges) if ranges else None
    return Imported(text, values, list(mutated), list(inputs), shapes)


def identity_of(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that are one and the same."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _without_aliases(program: ExportedProgram) -> ExportedProgram:
    """PyTorch cannot decompose a program that writes to state which shares memory, as transformers' cache does.

    So a tensor that has two names is read by the first, and the others on the same memory get stand-ins.
    """
    graph, stores = copy.deepcopy(program.graph), (dict(program.state_dict), dict(program.constants))
    readers: dict[Hashable, Node] = {}
    memories = set()
    for spec, node in zip(program.graph_signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        store = stores[spec.target not in stores[0]]
        tensor: Any = store.get(spec.target)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.numel():
            continue
        first = readers.setdefault(identity_of(tensor), node)
        node.replace_all_uses_with(first, lambda user: user.op != "output")
        if tensor.untyped_storage().data_ptr() in memories:
            is_parameter, clone = isinstance(tensor, torch.nn.Parameter), tensor.detach().clone()
            store[spec.target] = torch.nn.Parameter(clone, tensor.requires_grad) if is_parameter else clone
        memories.add(tensor.untyped_storage().data_ptr())
    return ExportedProgram(
        program.graph_module,
        graph,
        copy.deepcopy(program.graph_signature),
        stores[0],
        program.range_constraints,
        program.module_call_graph,
        program.example_inputs,
        stores[1],
        verifiers=program.verifiers,
    )


def _fail_on_status(lowering: Lowering, old_state: Sequence[Value]) -> None:
    """The call that fails takes the old state as operands, so the compiler overwrites none of it until then."""
    builder, status = lowering.builder, lowering.status
    messages = "".join(f"{failure.message}\0" for failure in lowering.failures)
    escaped = "".join(f"\\{byte:02X}" for byte in messages.encode(errors="replace"))
    attributes = f'call_target_name = "canter.fail", has_side_effect = true, backend_config = "{escaped}"'
    fails = builder.region([], lambda: builder.ops("custom_call", [status, *old_state], [status.type], attributes))
    builder.ops("if", [status.ne(NO_FAILURE)], [status.type], "", f"{fails}, {builder.region([], lambda: [status])}")
