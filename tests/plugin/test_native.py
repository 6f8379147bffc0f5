"""The C API, through canter._native, on memory that Canter did not allocate."""

import ctypes
import mmap
import platform
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from canter import _native
from jax import lax

REVERSE = """
func.func @main(%x: tensor<100xf32>, %y: tensor<100xf32> {tf.aliasing_output = 1 : i32})
    -> (tensor<100xf32>, tensor<100xf32>) {
  %0 = stablehlo.reverse %x, dims = [0] : tensor<100xf32>
  %1 = stablehlo.add %0, %y : tensor<100xf32>
  return %0, %1 : tensor<100xf32>, tensor<100xf32>
}"""


def call(executable, arguments, results):
    executable([x.ctypes.data for x in arguments], [x.ctypes.data for x in results])


def fenced(value, at_end):
    """A copy of the array that touches a page which cannot be read."""
    page = mmap.PAGESIZE
    inner = -(-value.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    copy = memory[page + (inner - value.nbytes) * at_end :][: value.nbytes].view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy


def unpack(packed):
    return jnp.concatenate([packed & 15, packed >> 4], -1).astype(jnp.float32)


TIGHT = {
    "elementwise": (lambda x: jnp.tanh(x[::3]) + x[-1], [(1001,)]),
    "pad": (lambda x: jnp.pad(x, 3)[1:] + jnp.pad(x, 3)[:-1], [(37, 29)]),
    "transpose": (lambda x: x.T * 2, [(37, 131)]),
    "matmul": (jnp.matmul, [(67, 131), (131, 45)]),
    "transposed_matmul": (lambda x, y: x.T @ y.T, [(131, 67), (45, 131)]),
    "matvec": (lambda x, y: (x @ y, y.T @ x), [(1031,), (1031, 517)]),
    "convolution": (lambda x, w: lax.conv(x, w, (2, 1), "SAME"), [(3, 5, 19, 23), (17, 5, 3, 3)]),
    "nibbles": (lambda x, w: x @ unpack(w).T, [(3, 192), (53, 96, np.uint8)]),
    "nibbles_wide": (lambda x, w: x @ unpack(w).T, [(35, 192), (53, 96, np.uint8)]),
    "words": (lambda x, w: x @ unpack(w).T, [(1, 208), (67, 104, np.uint8)]),
    "softmax": (lambda x: jax.nn.softmax(x), [(7, 53)]),
    "scan": (lambda x: jnp.cumsum(x, 1), [(7, 301)]),
    "sort": (lambda x, y: (jnp.sort(x), lax.sort(y), lax.top_k(y, 3)[0]), [(3, 301), (1001, np.uint32)]),
    "fft": (lambda x: (jnp.fft.rfft(x), jnp.fft.rfft2(x)), [(7, 90)]),
    "prime_fft": (lambda x, y: (jnp.fft.rfft(x), jnp.fft.ifft(y)), [(9, 67), (17, 107, np.complex64)]),
    "complex_fft": (lambda x: (jnp.fft.fft(x), jnp.fft.irfft(x), jnp.fft.fft2(x)), [(5, 33, np.complex64)]),
}


@pytest.mark.parametrize("cpu", [None, "x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("name", TIGHT)
def test_nothing_outside_a_buffer_is_touched(name, cpu):
    if cpu and platform.machine() != "x86_64":
        pytest.skip("not an x86-64 machine")
    function, shapes = TIGHT[name]
    random = np.random.default_rng(0)
    arguments = [
        random.integers(0, 9, shape).astype(np.float32)
        if isinstance(shape[-1], int)
        else random.integers(0, 9, shape[:-1]).astype(shape[-1])
        for shape in shapes
    ]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = [np.asarray(x) for x in jax.tree.leaves(jax.jit(function)(*arguments))]
    executable = _native.Executable(jax.jit(function).lower(*arguments).as_text(), cpu=cpu)
    for at_end in (False, True):
        results = [fenced(np.zeros_like(x), at_end) for x in expected]
        call(executable, [fenced(x, at_end) for x in arguments], results)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_the_signature_has_the_declared_types():
    executable = _native.Executable(
        """func.func @main(%t: !stablehlo.token, %x: tensor<3xcomplex<f32>> {tf.aliasing_output = 1 : i32})
               -> (!stablehlo.token, tensor<3xcomplex<f32>>) {
             return %t, %x : !stablehlo.token, tensor<3xcomplex<f32>>
           }"""
    )
    assert executable.parameters == executable.results == (("complex<f32>", (3,)),)
    assert executable.aliases == (0,)


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_results_may_overlap_arguments_at_any_alignment(offset):
    executable = _native.Executable(REVERSE)
    x, y = (np.zeros(404, np.uint8)[offset:][:400].view(np.float32) for _ in range(2))
    x[:], y[:] = np.arange(100), 1
    call(executable, [x, y], [x, y])
    np.testing.assert_array_equal([x, y], [np.arange(99, -1, -1), np.arange(100, 0, -1)])
    call(executable, [y, y], [x, y])
    np.testing.assert_array_equal([x, y], [np.arange(1, 101), np.full(100, 101)])


def test_a_donated_argument_is_kept_if_its_result_is_elsewhere():
    x, y, first, second = np.ones((4, 100), np.float32)
    call(_native.Executable(REVERSE), [x, y], [first, second])
    assert (y == 1).all()
    assert (second == 2).all()


def test_mistakes_are_named():
    executable = _native.Executable(REVERSE)
    x = np.ones(100, np.float32)
    with pytest.raises(_native.Error, match="results 0 and 1 of main overlap"):
        call(executable, [x, x], [x, x])
    with pytest.raises(_native.Error, match="argument 1 of main has null data"):
        executable([x.ctypes.data, 0], [x.ctypes.data, 0])
    with pytest.raises(_native.Error, match="has 2 parameters"):
        call(executable, [x], [x, x])
    with pytest.raises(_native.Error, match="there is no option 'colour'"):
        _native.Executable(REVERSE, colour="red")
    with pytest.raises(_native.Error, match=r"<program>:4:\d+: stablehlo.revers: Canter does not know"):
        _native.Executable(REVERSE.replace("reverse", "revers"))


def test_options_are_part_of_the_cache_key(tmp_path, monkeypatch):
    monkeypatch.setenv("CANTER_CACHE_DIR", str(tmp_path))
    for int8, entries in [(False, 1), (False, 1), (True, 2)]:
        _native.Executable(REVERSE, int8_activations=int8)
        assert len(list(tmp_path.iterdir())) == entries


def test_it_imports_neither_jax_nor_numpy():
    script = "import sys, canter._native; assert not {'jax', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
