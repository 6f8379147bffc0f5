"""The C API (include/canter/canter.h) over ctypes. It deals in addresses, and needs neither JAX nor NumPy."""

import ctypes
import functools
import itertools
import os
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from canter._library import library

Options = Mapping[str, object]

_EXHAUSTED, _CANCELLED = 3, 4
VARIES = -1  # In a shape: a size that each call decides.


class Error(RuntimeError):
    """Canter refused a program, a file or an argument, or a run failed."""

    __module__ = "canter"


class _OutOfMemoryError(Error, MemoryError):
    pass


class Spec(NamedTuple):
    """A tensor's type. The dtype is spelled as in MLIR: "f32", "i1", "ui8", "complex<f32>"."""

    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.dtype])


class Variable(NamedTuple):
    spec: Spec
    mutable: bool


class _Tensor(ctypes.Structure):
    _fields_ = (("dtype", c_int32), ("rank", c_int32), ("shape", POINTER(c_int64)), ("data", c_void_p))

    def spec(self) -> Spec:
        return Spec(_dtypes()[self.dtype], tuple(self.shape[: self.rank]))


_TENSOR_WORDS = ctypes.sizeof(_Tensor) // 8  # The last is `data`.


class _Function(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("parameter_count", c_size_t),
        ("parameters", POINTER(_Tensor)),
        ("parameter_names", POINTER(c_char_p)),
        ("result_count", c_size_t),
        ("results", POINTER(_Tensor)),
        ("result_aliases", POINTER(c_int32)),
        ("structure", c_char_p),
        ("signature", c_char_p),
    )


class _Variable(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", _Tensor), ("is_mutable", c_int32))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result, and then the parameters.
    "error_kind": (c_int32, c_void_p),
    "error_message": (c_char_p, c_void_p),
    "error_free": (None, c_void_p),
    "dtype_name": (c_char_p, c_int32),
    "load": (c_void_p, c_char_p, c_void_p, c_size_t, c_void_p),
    "private_export": (c_void_p, c_char_p, c_char_p, c_char_p),
    "buffer_create": (c_void_p, c_char_p, c_void_p, c_void_p),
    "private_buffer_borrow": (c_void_p, c_void_p, c_void_p),
    "buffer_free": (None, c_void_p),
    "private_instance_create": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "compile": (c_void_p, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p),
    "program_free": (None, c_void_p),
    "program_function": (POINTER(_Function), c_void_p, c_size_t),
    "program_variable": (POINTER(_Variable), c_void_p, c_size_t),
    "program_find": (c_void_p, c_void_p, c_char_p, c_void_p, c_size_t, c_void_p),
    "result_shape": (c_void_p, c_void_p, c_void_p, c_size_t, c_size_t, c_void_p),
    "instance_create": (c_void_p, c_void_p, c_void_p),
    "instance_free": (None, c_void_p),
    "call": (c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t),
    "private_call": (c_void_p, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "instance_read": (c_void_p, c_void_p, c_char_p, c_void_p),
    "instance_write": (c_void_p, c_void_p, c_char_p, c_void_p),
    "instance_save": (c_void_p, c_void_p, c_char_p),
    "instance_restore": (c_void_p, c_void_p, c_char_p),
}


@functools.cache
def _api(name: str) -> Callable[..., Any]:
    """The C function canter_NAME. It releases the GIL."""
    function = library()[f"canter_{name}"]
    function.restype, *function.argtypes = _SIGNATURES[name]
    return function


def _check(error: int | None) -> None:
    if error is None:
        return
    try:
        kind, message = _api("error_kind")(error), _api("error_message")(error).decode(errors="replace")
    finally:
        _api("error_free")(error)
    if kind == _CANCELLED:
        raise KeyboardInterrupt
    raise (_OutOfMemoryError if kind == _EXHAUSTED else Error)(message)


def _until_null(getter: str, *arguments: object) -> Iterator[Any]:
    return itertools.takewhile(bool, (_api(getter)(*arguments, index) for index in itertools.count()))


@functools.cache
def _dtypes() -> list[str]:
    return [name.decode() for name in _until_null("dtype_name")]


def _tensor(spec: Spec, address: int = 0) -> _Tensor:
    return _Tensor(_dtypes().index(spec.dtype), len(spec.shape), (c_int64 * len(spec.shape))(*spec.shape), address)


def _tensors(specs: Sequence[Spec], addresses: Iterable[int] = itertools.repeat(0)) -> Any:
    return (_Tensor * len(specs))(*map(_tensor, specs, addresses))


def _options(options: Options) -> tuple[Any, int]:
    """A list repeats its key, a bool is "0" or "1", and None is left out."""
    texts = [
        str(int(item) if isinstance(item, bool) else item).encode()
        for key, value in options.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if each is not None
        for item in (key, each)
    ]
    return (c_char_p * len(texts))(*texts), len(texts) // 2


def _free_later(owner: object, name: str, handle: c_void_p) -> None:
    # Not at exit, when another thread may still be in a call.
    weakref.finalize(owner, _api(name), handle).atexit = False


class Function:
    """An entry point's signature. `aliases` has, for each result, the parameter that may be the same memory, or -1."""

    def __init__(self, pointer: Any) -> None:
        function = pointer.contents
        self.address = ctypes.addressof(function)
        self.name: str = function.name.decode(errors="replace")
        self.structure: str = function.structure.decode()
        tensors = function.parameters[: function.parameter_count], function.results[: function.result_count]
        self.parameters, self.results = (tuple(tensor.spec() for tensor in each) for each in tensors)
        self.parameter_names = tuple(name.decode() for name in function.parameter_names[: function.parameter_count])
        self.aliases: tuple[int, ...] = tuple(function.result_aliases[: function.result_count])
        self.table = array("Q", b"".join(map(bytes, itertools.chain(*tensors))))
        self.signature: str = function.signature.decode(errors="replace")
        self.has_lengths = any(VARIES in spec.shape for spec in self.parameters)

    def results_for(self, arguments: Sequence[Spec]) -> Sequence[Spec]:
        if not self.has_lengths:
            return self.results
        given = _tensors(arguments)
        shapes = [(c_int64 * len(spec.shape))() for spec in self.results]
        for place, shape in enumerate(shapes):
            _check(_api("result_shape")(self.address, given, len(given), place, shape))
        return [Spec(spec.dtype, tuple(shape)) for spec, shape in zip(self.results, shapes, strict=True)]


class Program:
    def __init__(self, handle: c_void_p, options: Options) -> None:
        self.handle = handle
        self.device = str(options.get("device") or "cpu")
        _free_later(self, "program_free", handle)
        self.functions = [Function(pointer) for pointer in _until_null("program_function", handle)]
        self.variables = {
            it.name.decode(errors="replace"): Variable(it.tensor.spec(), bool(it.is_mutable))
            for it in (pointer.contents for pointer in _until_null("program_variable", handle))
        }

    def find(self, name: str, arguments: Sequence[Spec] | None = None) -> Function:
        """The function of this name that takes `arguments`, or without them, the first."""
        table = None if arguments is None else _tensors(arguments)
        found = c_void_p()
        _check(_api("program_find")(self.handle, name.encode(), table, len(arguments or ()), byref(found)))
        return next(function for function in self.functions if function.address == found.value)


class Buffer:
    """A copy on the program's device of what is at `address`, which has the size of the variable `name`.

    The CPU reads a constant variable at that address, so it must stay there unchanged during each call.
    """

    def __init__(self, program: Program, name: str, address: int) -> None:
        self.handle = c_void_p()
        variable = program.variables[name]
        contents = byref(_tensor(variable.spec, address))
        if program.device == "cpu" and not variable.mutable:
            _check(_api("private_buffer_borrow")(contents, byref(self.handle)))
        else:
            _check(_api("buffer_create")(program.device.encode(), contents, byref(self.handle)))
        _free_later(self, "buffer_free", self.handle)


class Instance:
    """A program with its own state. Every address must be of as many bytes as its spec says."""

    def __init__(self, program: Program, buffers: Sequence[Buffer] | None = None) -> None:
        """With `buffers`, one for each variable, the state is those. Other programs' instances may share them."""
        self.program = program
        self._handle = c_void_p()
        self._call = _api("call")
        if buffers is None:
            _check(_api("instance_create")(program.handle, byref(self._handle)))
        else:
            handles = (c_void_p * len(buffers))(*[buffer.handle for buffer in buffers])
            _check(_api("private_instance_create")(program.handle, handles, len(buffers), byref(self._handle)))
        _free_later(self, "instance_free", self._handle)

    def call(
        self,
        function: Function,
        arguments: Sequence[int],
        results: Sequence[int],
        lengths: Mapping[str, int] | None = None,
    ) -> None:
        """A function with run-time lengths needs the value of each."""
        count = len(function.parameters)
        if len(arguments) != count or len(results) != len(function.results):
            raise Error(
                f"{function.name} has {count} parameters and {len(function.results)} results, "
                f"but was given {len(arguments)} and {len(results)}"
            )
        table = function.table[:]
        if table:
            table[_TENSOR_WORDS - 1 :: _TENSOR_WORDS] = array("Q", arguments) + array("Q", results)
        start = table.buffer_info()[0]
        if lengths:
            values = array("q", [lengths[name] for name in sorted(lengths)])
            _check(_api("private_call")(self._handle, function.address, *values.buffer_info(), start))
        else:
            first_result = start + 8 * _TENSOR_WORDS * count
            _check(self._call(self._handle, function.address, start, count, first_result, len(results)))

    def call_with_specs(self, function: Function, specs: Sequence[Spec], addresses: Sequence[int]) -> None:
        """Each list has the arguments and then the results."""
        count = len(function.parameters)
        arguments, results = _tensors(specs[:count], addresses), _tensors(specs[count:], addresses[count:])
        _check(self._call(self._handle, function.address, arguments, count, results, len(results)))

    def read(self, name: str, spec: Spec, address: int) -> None:
        _check(_api("instance_read")(self._handle, name.encode(), byref(_tensor(spec, address))))

    def write(self, name: str, spec: Spec, address: int) -> None:
        _check(_api("instance_write")(self._handle, name.encode(), byref(_tensor(spec, address))))

    def save(self, path: str | os.PathLike[str]) -> None:
        _check(_api("instance_save")(self._handle, os.fsencode(path)))

    def restore(self, path: str | os.PathLike[str]) -> None:
        _check(_api("instance_restore")(self._handle, os.fsencode(path)))


def compile(source: str | bytes, options: Options) -> Program:
    """Compiles the public functions of StableHLO text or bytecode."""
    data = source.encode() if isinstance(source, str) else source
    handle = c_void_p()
    _check(_api("compile")(data, len(data), *_options(options), byref(handle)))
    return Program(handle, options)


def load(path: str | os.PathLike[str], options: Options) -> Program:
    handle = c_void_p()
    _check(_api("load")(os.fsencode(path), *_options(options), byref(handle)))
    return Program(handle, options)


def export(manifest: str, path: str | os.PathLike[str], weights: str | os.PathLike[str] | None) -> None:
    """Writes a .canter file. src/api/export/export.cpp reads the manifest."""
    beside = None if weights is None else os.fsencode(weights)
    _check(_api("private_export")(manifest.encode(), os.fsencode(path), beside))


class Executable:
    """One compiled function with no state. Call it with the addresses of its arguments and of its results."""

    def __init__(self, source: str | bytes, function: str = "main", **options: object) -> None:
        self._instance = Instance(compile(source, {"function": function, **options}))
        self._function = signature = self._instance.program.functions[0]
        self.parameters, self.results, self.aliases = signature.parameters, signature.results, signature.aliases

    def __call__(
        self, arguments: Sequence[int], results: Sequence[int], sizes: Mapping[str, int] | None = None
    ) -> None:
        self._instance.call(self._function, arguments, results, sizes)
