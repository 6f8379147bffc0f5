"""The models, each as a module from one tensor to one, with inputs to calibrate on and to time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

CALIBRATION_INPUTS = 8


class OneTensor(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


@dataclass
class Model:
    module: nn.Module
    draw: Callable[[], Tensor]  # A new input.
    is_convolutional: bool = False  # If so, its int8 form is static. A transformer's is dynamic.

    def __post_init__(self) -> None:
        self.inputs = samples(self.draw)  # The first is timed, and the rest calibrate.


def smooth_noise(*shape: int) -> Tensor:
    """Noise at several scales, which is nearer to a photograph or a spectrogram than white noise is."""
    sizes = [(max(shape[-2] // scale, 1), shape[-1] // scale) for scale in (1, 4, 16, 64)]
    layers = [torch.randn(math.prod(shape[:-2]), 1, *size) for size in sizes]
    resized = [nn.functional.interpolate(x, shape[-2:], mode="bilinear") for x in layers]
    return torch.stack(resized).sum(0).reshape(shape) / 2


def samples(draw: Callable[[], Tensor]) -> list[Tensor]:
    return [draw() for _ in range(1 + CALIBRATION_INPUTS)]


def pretrained(name: str, kind: Any = hf.AutoModel) -> Any:
    return kind.from_pretrained(name, dtype=torch.float32).eval()


def text_encoder(name: str, tokens: int) -> Model:
    return Model(OneTensor(pretrained(name)), lambda: torch.randint(2000, 20000, (1, tokens)))


def classifier(model: nn.Module, is_convolutional: bool = True) -> Model:
    return Model(OneTensor(model), lambda: smooth_noise(1, 3, 224, 224), is_convolutional)


def untrained_classifier(config: Any) -> Model:
    """Random weights, whose batch norms have seen some images, so that activations keep a trained network's scale."""
    model = hf.AutoModelForImageClassification.from_config(config)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = None
    model.train()(torch.cat(samples(lambda: smooth_noise(1, 3, 224, 224))))
    return classifier(model.eval())


def whisper_encoder(name: str) -> Model:
    return Model(OneTensor(pretrained(name).encoder), lambda: smooth_noise(1, 80, 3000))


MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
IMAGES = hf.AutoModelForImageClassification
MODELS: dict[str, Callable[[], Model]] = {
    "minilm_16": lambda: text_encoder(MINILM, 16),
    "minilm_128": lambda: text_encoder(MINILM, 128),
    "bert_16": lambda: text_encoder(BERT, 16),
    "bert_128": lambda: text_encoder(BERT, 128),
    "resnet_50": lambda: classifier(pretrained("microsoft/resnet-50", IMAGES)),
    "mobilenet_v2": lambda: untrained_classifier(hf.MobileNetV2Config(num_labels=1000, tf_padding=False)),
    "convnext_tiny": lambda: untrained_classifier(hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.3)),
    "vit_base": lambda: classifier(pretrained("google/vit-base-patch16-224", IMAGES), is_convolutional=False),
    "whisper_tiny": lambda: whisper_encoder("openai/whisper-tiny"),
}


def load(name: str) -> Model:
    torch.manual_seed(0)
    model = MODELS[name]()
    model.module.eval().requires_grad_(False)
    return model
