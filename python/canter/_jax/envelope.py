"""Takes a module past jaxlib's conversion to portable bytecode, which can take as long as compiling it.

An envelope is a module with the same signature and one op, which carries the real module as JAX has it. That form has
no promise of stability, so with any other version of jaxlib, or a rare op or attribute, the module is converted.
"""

import ctypes
import io
from typing import Any

import jaxlib
from jax._src.lib.mlir import ir

from canter._jax import TESTED_VERSIONS
from canter._library import library

_LAST_FORMAT_WITHOUT_PROPERTIES = 4  # Later ones lay each op's attributes out in a way of its own.
# In bytes. A smaller module converts as quickly as its envelope, and a larger one is mostly constants.
_WORTH_ENCLOSING = range(2 << 10, 16 << 20)


def write_bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream, desired_version=_LAST_FORMAT_WITHOUT_PROPERTIES)
    return stream.getvalue()


def suits(bytecode: bytes) -> bool:
    if jaxlib.__version__ not in TESTED_VERSIONS or len(bytecode) not in _WORTH_ENCLOSING:
        return False
    return bool(library().canter_private_can_read(bytecode, ctypes.c_size_t(len(bytecode))))


def _attributes_of(operation: Any) -> dict[str, Any]:
    return {name: operation.attributes[name] for name in operation.attributes}


def enclose(module: Any, bytecode: bytes) -> Any:
    main: Any = ir.SymbolTable(module.operation)["main"]
    signature = main.attributes["function_type"].value
    with module.context, ir.Location.unknown():
        envelope = ir.Module.create()
        for name, value in _attributes_of(module.operation).items():
            envelope.operation.attributes[name] = value
        with ir.InsertionPoint(envelope.body):
            function = ir.Operation.create("func.func", attributes=_attributes_of(main), regions=1)
        with ir.InsertionPoint(function.regions[0].blocks.append(*signature.inputs)):
            contents: dict[str, Any] = {
                "call_target_name": ir.StringAttr.get("canter.envelope"),
                "backend_config": ir.StringAttr.get(bytecode),
            }
            call = ir.Operation.create("stablehlo.custom_call", results=signature.results, attributes=contents)
            ir.Operation.create("func.return", operands=list(call.results))
    return envelope
