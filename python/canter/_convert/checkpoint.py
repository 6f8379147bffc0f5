"""A model's configuration, tokenizer and weights, in whichever form they were published."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from tqdm import tqdm

from canter._convert import lora
from canter._convert.cache import check_cache
from canter._convert.files import Files
from canter._convert.gguf_file import GgufFile
from canter._convert.gptq import PackedFormat
from canter._convert.memory import require_memory
from canter._convert.quantization import Quantization, matrices
from canter._convert.tensors import hollow_model, map_tensors
from canter._convert.weights import Plain, Weight
from canter._text.errors import GenerateError, first_line

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class Checkpoint:
    """Nothing in its files is run unless it is trusted."""

    def __init__(self, name: str, *, trust_remote_code: bool = False) -> None:
        self.name, self._trust = name, {"trust_remote_code": trust_remote_code}
        self._files = self._tokenizer_files = Files(name, with_code=trust_remote_code)
        self._adapter: lora.Adapter | None = None
        self._gguf: GgufFile | None = None
        self._packed: PackedFormat | None = None
        self.revisions = dict(self._files.revisions)
        if not self._files.gguf and (self._files.folder / lora.CONFIG).is_file():
            self._adapter = lora.Adapter(self._files)
            self._files = Files(self._adapter.base, with_code=trust_remote_code)
            self.revisions |= self._files.revisions
            if not any((self._tokenizer_files.folder / file).is_file() for file in TOKENIZER_FILES):
                self._tokenizer_files = self._files
        self.config = self._read_config()
        if settings := getattr(self.config, "quantization_config", None):
            self._packed = PackedFormat(name, settings)
            del self.config.quantization_config
        self.is_quantised = bool(self._packed or (self._gguf and self._gguf.is_quantised))
        if self._adapter and (self._packed or self._gguf):
            raise GenerateError(f"{name} can be merged only into float safetensors, which {self._adapter.base} is not")

    def _read_config(self) -> Any:
        files = self._files
        if files.gguf:
            self._gguf = GgufFile(*files.fetch([files.gguf_name]))
        elif not (files.folder / "config.json").is_file():
            raise files.lacks("has no config.json, so it is not in transformers' format; name a GGUF file in full")
        with self._reading("configuration"):
            config = transformers.AutoConfig.from_pretrained(**self._place_of(files))
            if self._gguf:
                self._gguf.complete(config)
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_causal |= "AutoModelForCausalLM" in getattr(config, "auto_map", ())
        if not is_causal or getattr(config, "is_encoder_decoder", False):
            raise GenerateError(f"{self.name} is a {config.model_type} model, not a causal language model")
        return config

    def _place_of(self, files: Files) -> dict[str, Any]:
        """The arguments with which transformers finds them."""
        place = {"pretrained_model_name_or_path": str(files.folder.resolve()), **self._trust}
        return place | {"gguf_file": files.gguf_name} if files.gguf else place

    @property
    def tokenizer_place(self) -> dict[str, Any]:
        return self._place_of(self._tokenizer_files)

    @property
    def context_length(self) -> int | None:
        config = self.config.get_text_config(decoder=True)
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # Past this length, every earlier key would have to be made again.
            return rope["original_max_position_embeddings"]
        return getattr(config, "max_position_embeddings", None)

    def tokenizer(self) -> Any:
        with self._reading("tokenizer"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(**self.tokenizer_place)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise self._tokenizer_files.lacks("has no tokenizer files")
        return tokenizer

    def generation_config(self) -> dict[str, Any]:
        if self._gguf:
            return {"eos_token_id": self._gguf.ends()}
        with self._reading("generation_config.json"):
            if (self._files.folder / "generation_config.json").is_file():
                return transformers.GenerationConfig.from_pretrained(self._files.folder).to_diff_dict()
            return transformers.GenerationConfig.from_model_config(self.config).to_diff_dict()

    def load(self, quantization: Quantization | None) -> tuple[Any, dict[str, Weight]]:
        """The model, without its parameters' contents, and its tensors by name."""
        if quantization and self.is_quantised:
            raise GenerateError(f"{self.name} is quantised already, and is used as it is; leave out --quantize")
        self._check_fit(quantization)
        if self._gguf or self._packed:
            with self._reading("configuration"):
                model = hollow_model(self.config, **self._trust)
            found = self._gguf.read(model) if self._gguf else self._read_packed(model)
        else:
            model = self._map_floats()
            found = take_parameters(model, self._adapter.changes(model) if self._adapter else {})
        shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        weights = gather_weights(model, found, quantization)
        self._check_whole(name for name in shapes if name not in weights or weights[name].shape != shapes[name])
        return model, weights

    def _read_packed(self, model: Any) -> Iterator[tuple[str, Weight]]:
        assert self._packed
        return self._packed.read(model, map_tensors(self._files.shards()))

    def _map_floats(self) -> Any:
        """In their own type, the tensors are views of the mapped files, and nothing has been read yet."""
        sizes: Counter[torch.dtype] = Counter()
        for tensor in map_tensors(self._files.shards()).values():
            sizes[tensor.dtype] += tensor.numel()
        commonest = max(sizes, key=sizes.__getitem__, default=None)
        with self._reading("weights"):
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                **self._place_of(self._files),
                dtype=commonest if commonest in (torch.bfloat16, torch.float16) else torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        self._check_whole([*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])])
        return model

    def _check_whole(self, wrong: Iterable[str]) -> None:
        if names := sorted(wrong):
            raise GenerateError(f"{self.name} lacks {len(names)} of the tensors in its config, such as {names[0]}")

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except (MemoryError, GenerateError):
            raise
        except Exception as error:  # transformers raises many kinds for a damaged file.
            if "trust_remote_code" in str(error):
                advice = "read it, and pass --trust-remote-code if you want it run"
                raise GenerateError(f"{self.name} needs Python code of its own; {advice}") from None
            raise GenerateError(f"cannot read the {part} of {self.name}: {first_line(error)}") from None

    def _check_fit(self, quantization: Quantization | None) -> None:
        with self._reading("configuration"), torch.device("meta"):
            outline = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(self.config), **self._trust)
        check_cache(outline)
        chosen, needed = matrices(outline, quantization), 0
        widths = {name: outline.get_parameter(name).shape[0 if turned else -1] for name, (_, turned) in chosen.items()}
        for name, weight in outline.named_parameters():
            if not quantization or name not in chosen:
                needed += weight.numel() // 2 if self.is_quantised else weight.nbytes
            elif widths[name] % quantization.group == 0:
                needed += chosen[name][0].size_of(weight.numel())
            else:
                common = math.gcd(*widths.values())
                sizes = ", ".join(str(size) for size in range(2, common + 1, 2) if common % size == 0) or "none"
                raise GenerateError(
                    f"a group size of {quantization.group} does not divide the {widths[name]} inputs of {name}; "
                    f"the sizes that suit this model are: {sizes}"
                )
        is_smallest = self.is_quantised or (quantization and quantization.bits == 4)
        require_memory(
            needed, f"the weights of {self.name}", "use a smaller model" if is_smallest else "try --quantize int4"
        )


def take_parameters(model: Any, changes: Mapping[str, lora.Change]) -> Iterator[tuple[str, Weight]]:
    """In the order of their addresses, which is that of the files. The model lets go of each, and so of the files."""
    for name, parameter in sorted(model.named_parameters(), key=lambda item: item[1].data_ptr()):
        tensor, parameter.data = parameter.data, parameter.new_empty(()).expand(parameter.shape)
        yield name, Plain(changes[name](tensor) if name in changes else tensor)


def gather_weights(
    model: Any, parameters: Iterable[tuple[str, Weight]], quantization: Quantization | None
) -> dict[str, Weight]:
    """Quantises each as it comes, and adds the buffers."""
    chosen, weights = matrices(model, quantization), {}
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    with tqdm(desc="Reading", total=sum(sizes.values()), unit="", unit_scale=True, leave=False, disable=None) as bar:
        for name, weight in parameters:
            if isinstance(weight, Plain) and name in chosen:
                weight = chosen[name][0].apply(weight.tensor, transposed=chosen[name][1])
            elif isinstance(weight, Plain):
                weight = Plain(weight.tensor.contiguous().clone() if quantization else weight.tensor.contiguous())
            weights[name] = weight
            bar.update(sizes.get(name, 0))
    weights |= {name: Plain(buffer.contiguous()) for name, buffer in model.named_buffers()}
    return dict(sorted(weights.items()))
