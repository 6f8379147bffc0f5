"""Each engine turns a workload into a function that runs it once, and says how long compiling took."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from case import Case


class NotApplicableError(Exception):
    """The engine has no way to run this workload."""


@dataclass
class Runner:
    call: Callable[[], Any]  # Returns when the results are ready.
    compile_seconds: float


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def lower(case: Case) -> Any:
    return jax.jit(case.fn, donate_argnums=(0,) if case.carry else (), keep_unused=True).lower(*case.args)


def on_jax(_name: str, case: Case) -> Runner:
    arguments = list(jax.block_until_ready(case.args))
    function, seconds = timed(lower(case).compile) if case.jit else (case.fn, 0.0)

    def call() -> Any:
        result = jax.block_until_ready(function(*arguments))
        if case.carry:
            arguments[0] = result[0]
        return result

    return Runner(call, seconds)


def on_iree(_name: str, case: Case) -> Runner:
    from iree import compiler, runtime

    leaves = jax.tree.leaves(case.args)
    keys = [jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
    arrays = [np.asarray(jax.random.key_data(leaf) if key else leaf) for leaf, key in zip(leaves, keys, strict=True)]
    if not case.jit or any(array.dtype.kind == "V" for array in arrays):
        raise NotApplicableError  # Its Python runtime takes only NumPy's own types.
    # The portable lowering, without calls into jaxlib.
    text = jax.jit(case.fn, keep_unused=True).trace(*case.args).lower(lowering_platforms=("tpu",)).as_text()
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
    flags.append("--iree-input-demote-f64-to-f32=false")
    binary, seconds = timed(
        lambda: compiler.compile_str(text, input_type="stablehlo", target_backends=["llvm-cpu"], extra_args=flags)
    )
    config = runtime.Config("local-task")
    module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)
    arguments = [runtime.asdevicearray(config.device, array) for array in arrays]
    return Runner(lambda: module.main(*arguments), seconds)


def torch_model(name: str, case: Case) -> tuple[Callable[[Any], Any], Any]:
    """The workload as a function of its last argument, and that argument."""
    import torch
    from torch_models import MODELS

    if name not in MODELS:
        raise NotApplicableError
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_grad_enabled(False)
    *weights, last = jax.tree.map(lambda x: torch.from_dlpack(x).clone(), case.args)
    return MODELS[name](*weights), last


def on_pytorch(name: str, case: Case) -> Runner:
    function, argument = torch_model(name, case)
    return Runner(lambda: function(argument), 0.0)


def on_onnx_runtime(name: str, case: Case) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import torch

    if name not in ("gpt2_prefill", "resnet18", "matmul_1024", "cumsum_axis_0", "cumsum_axis_1"):
        raise NotApplicableError
    function, argument = torch_model(name, case)
    model = torch.nn.Module().eval()
    model.forward = function
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (argument,), path, input_names=["x"], verbose=False)
        session, seconds = timed(lambda: onnxruntime.InferenceSession(path))
    inputs = {"x": argument.numpy()}
    return Runner(lambda: session.run(None, inputs), seconds)


BASELINE, SUBJECT = "XLA:CPU", "Canter"
RIVALS = {"IREE": on_iree, "PyTorch": on_pytorch, "ONNX Runtime": on_onnx_runtime}
ENGINES = {BASELINE: on_jax, SUBJECT: on_jax} | RIVALS
