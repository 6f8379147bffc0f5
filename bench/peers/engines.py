"""Each engine, set up as its documentation advises for the least latency at each precision."""

import copy
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import canter
import torch
from torch import Tensor, nn

from peers.models import Model

Call = Callable[[], Any]
Engine = Callable[[Tensor], Call]  # Puts an input in the form that it takes, which is not timed.


@dataclass
class Job:
    model: Model
    precision: str
    threads: int
    folder: Path  # Keeps the peers' conversions of the model, which take minutes.

    def converted(self, name: str, convert: Callable[[Path], object]) -> str:
        path = self.folder / name
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as draft:
                convert(Path(draft, name))
                for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == name):
                    file.replace(self.folder / file.name)
        return str(path)


class Autocast(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return self.module(x).float()


def has_bf16() -> bool:
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def statically_quantised(model: Model) -> nn.Module:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(copy.deepcopy(model.module), (model.inputs[0],)).module(), quantizer)
    for x in model.inputs[1:]:
        observed(x)
    return convert_pt2e(observed)


def with_norms_folded(module: nn.Module) -> nn.Module:
    """OpenVINO folds each batch norm into its convolution before it rounds to bf16. So all round the same weights."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        for (first, convolution), (second, norm) in itertools.pairwise(list(layer.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layer.add_module(first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                layer.add_module(second, nn.Identity())
    return module


def in_pytorch(job: Job) -> nn.Module:
    module = job.model.module
    if job.precision == "bf16":
        return with_norms_folded(module).bfloat16()
    if job.precision == "int8" and job.model.is_convolutional:
        return statically_quantised(job.model)
    if job.precision == "int8":
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, MappingType, quantize_

        module = copy.deepcopy(module)
        # Activations get a zero point, as in the peers.
        quantize_(module, Int8DynamicActivationInt8WeightConfig(act_mapping_type=MappingType.ASYMMETRIC))
    return module


def on_canter(job: Job) -> Engine:
    """As in OpenVINO, bf16 is for the products, and also for those that an int8 transformer leaves in floats."""
    module = with_norms_folded(job.model.module) if job.precision == "bf16" else in_pytorch(job)
    if job.precision == "bf16" or (job.precision == "int8" and not job.model.is_convolutional and has_bf16()):
        module = Autocast(module)
    exporter = canter.Exporter()
    exporter.function("main", torch.export.export(module, (job.model.inputs[0],)))
    with tempfile.TemporaryDirectory() as folder:
        exporter.save(Path(folder, "model.canter"), cpus="native", threads=job.threads)
        main = canter.load(Path(folder, "model.canter")).main
    return lambda x: partial(main, x.numpy())


def on_eager(job: Job) -> Engine | None:
    if job.precision == "int8" and job.model.is_convolutional:
        return None  # Eager PyTorch only imitates a PT2E graph, in floats.
    module = in_pytorch(job)
    if job.model.is_convolutional:
        module = copy.deepcopy(module).to(memory_format=torch.channels_last)

    def call_on(x: Tensor) -> Call:
        if job.precision == "bf16" and x.is_floating_point():
            x = x.bfloat16()
        if job.model.is_convolutional:
            x = x.contiguous(memory_format=torch.channels_last)
        return torch.inference_mode()(partial(module, x))

    return call_on


def onnx_file(job: Job) -> str:
    module, x = job.model.module, job.model.inputs[0]
    return job.converted("f32.onnx", lambda path: torch.onnx.export(module, (x,), verbose=False).save(path))


def quantise_onnx(job: Job, path: Path) -> None:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        inputs = iter([{"x": x.numpy()} for x in job.model.inputs[1:]])

        def get_next(self) -> Any:
            return next(self.inputs, None)

    quantization.quant_pre_process(onnx_file(job), path, skip_symbolic_shape=True)
    if job.model.is_convolutional:
        quantization.quantize_static(
            path, path, Calibration(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    else:
        quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True)


def on_onnx_runtime(job: Job) -> Engine | None:
    import onnxruntime

    if job.precision == "bf16":
        return None  # Its CPU provider has no bf16 products.
    is_int8 = job.precision == "int8"
    path = job.converted("int8.onnx", lambda path: quantise_onnx(job, path)) if is_int8 else onnx_file(job)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: partial(lambda feed: session.run(None, feed)[0], {"x": x.numpy()})


def convert_for_openvino(job: Job, path: Path) -> None:
    import nncf
    import openvino

    x = job.model.inputs[0]
    model = openvino.convert_model(torch.export.export(job.model.module, (x,)), input=list(x.shape))
    if job.precision == "int8":
        calibration = nncf.Dataset([x.numpy() for x in job.model.inputs[1:]])
        kind = None if job.model.is_convolutional else nncf.ModelType.TRANSFORMER
        model = nncf.quantize(model, calibration, model_type=kind, subset_size=len(job.model.inputs) - 1)
    openvino.save_model(model, path, compress_to_fp16=False)


def on_openvino(job: Job) -> Engine | None:
    import openvino

    core = openvino.Core()
    if job.precision == "bf16" and not has_bf16():
        return None  # It would run in f32.
    name = "int8.xml" if job.precision == "int8" else "f32.xml"
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
    if job.precision != "int8":
        settings["INFERENCE_PRECISION_HINT"] = job.precision
    path = job.converted(name, lambda path: convert_for_openvino(job, path))
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda x: partial(lambda array: request.infer(array, share_inputs=True, share_outputs=True)[0], x.numpy())


SUBJECT = "Canter"
ENGINES: dict[str, Callable[[Job], Engine | None]] = {
    SUBJECT: on_canter,
    "ONNX Runtime": on_onnx_runtime,
    "OpenVINO": on_openvino,
    "eager": on_eager,
}
