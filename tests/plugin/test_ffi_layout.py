"""Canter's own declarations of XLA's foreign function interface, beside the header that jaxlib installs."""

import subprocess
from pathlib import Path

import jax

SOURCE = Path(__file__).resolve().parents[2] / "src"

# For each of our structs: XLA's, and its name for each of our fields.
STRUCTS = {
    "Buffer": ("Buffer", {"dtype": "dtype", "data": "data", "rank": "rank", "sizes": "dims"}),
    "Buffers": ("Args", {"size": "size", "kinds": "types", "buffers": "args"}),
    "Text": ("ByteSpan", {"data": "ptr", "size": "len"}),
    "Scalar": ("Scalar", {"dtype": "dtype", "data": "value"}),
    "Array": ("Array", {"dtype": "dtype", "size": "size", "data": "data"}),
    "Dictionary": ("Attrs", {"size": "size", "kinds": "types", "names": "names", "values": "attrs"}),
    "CreateFailureArgs": ("Error_Create_Args", {"message": "message", "code": "errc"}),
    "FailureArgs": ("Error_GetMessage_Args", {"failure": "error", "message": "message"}),
    "FutureArgs": ("Future_SetError_Args", {"future": "future", "failure": "error"}),
    "ContextArgs<Task>": ("ThreadPool_Schedule_Args", {"context": "ctx", "field": "task"}),
    "ContextArgs<int32_t>": ("DeviceOrdinal_Get_Args", {"context": "ctx", "field": "device_ordinal"}),
    "CallFrame": (
        "CallFrame",
        {
            "api": "api",
            "stage": "stage",
            "operands": "args",
            "results": "rets",
            "attributes": "attrs",
            "future": "future",
        },
    ),
    "Api": (
        "Api",
        {
            "internal": "internal_api",
            "create_failure": "XLA_FFI_Error_Create",
            "failure_message": "XLA_FFI_Error_GetMessage",
            "destroy_failure": "XLA_FFI_Error_Destroy",
            "schedule": "XLA_FFI_ThreadPool_Schedule",
            "thread_count": "XLA_FFI_ThreadPool_NumThreads",
            "create_future": "XLA_FFI_Future_Create",
            "complete_future": "XLA_FFI_Future_SetAvailable",
            "fail_future": "XLA_FFI_Future_SetError",
            "device_ordinal": "XLA_FFI_DeviceOrdinal_Get",
        },
    ),
}

NUMBERS = {
    "kBufferKind": "ArgType_BUFFER",
    "kExecuteStage": "ExecutionStage_EXECUTE",
    "EntryKind::Array": "AttrType_ARRAY",
    "EntryKind::Dictionary": "AttrType_DICTIONARY",
    "EntryKind::Scalar": "AttrType_SCALAR",
    "EntryKind::Text": "AttrType_STRING",
}


def test_every_field_is_where_xla_has_it():
    lines = ['#include "runtime/routines/ffi_abi.h"', '#include "xla/ffi/api/c_api.h"', "using namespace canter::ffi;"]
    for ours, (theirs, fields) in STRUCTS.items():
        lines.append(f"static_assert(sizeof({ours}) == sizeof(XLA_FFI_{theirs}));")
        lines += [
            f"static_assert(offsetof({ours}, {a}) == offsetof(XLA_FFI_{theirs}, {b}));" for a, b in fields.items()
        ]
    lines += [f"static_assert(int({ours}) == XLA_FFI_{theirs});" for ours, theirs in NUMBERS.items()]

    command = ["g++", "-std=c++20", "-fsyntax-only", "-w", f"-I{SOURCE}", f"-I{jax.ffi.include_dir()}", "-xc++", "-"]
    result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
