"""From a checkpoint to a .canter file: its weights, its steps, its tokenizer and its settings."""

import dataclasses
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
from tqdm import tqdm

from canter._convert.checkpoint import Checkpoint
from canter._convert.memory import require_memory
from canter._convert.programs import Programs
from canter._convert.quantization import Quantization
from canter._convert.weights import Quantized, Weight
from canter._deploy.manifest import write_file
from canter._deploy.pieces import Leaf
from canter._native import Spec
from canter._text import layout
from canter._text.conversion import DEFAULT_CONTEXT, DEFAULT_GROUP, Conversion
from canter._text.errors import GenerateError
from canter._text.revisions import is_local
from canter._text.settings import settings_from, with_changes

FilePath = str | os.PathLike[str]


@dataclasses.dataclass
class Source:
    """A model that has been read."""

    name: str
    model: Any
    weights: Mapping[str, Weight]
    longest_context: int | None = None
    tokenizer: Any = None  # Without one, the file serves only a Decoder.
    tokenizer_place: dict[str, Any] | None = None
    generation: dict[str, Any] = dataclasses.field(default_factory=dict)


def _quieten() -> None:
    transformers.logging.set_verbosity_error()
    was_off = are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # This also turns off the bars of downloads.
    if sys.stderr.isatty() and not was_off:
        enable_progress_bars()


def _json_constant(name: str, value: object) -> Leaf:
    text = torch.frombuffer(bytearray(json.dumps(value, separators=(",", ":")).encode()), dtype=torch.uint8)
    return Leaf(name, Spec("ui8", tuple(text.shape)), False, text.data_ptr(), text)


def _tokenizer_json(tokenizer: Any) -> dict[str, Any] | None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    fields = json.loads(tokenizer.backend_tokenizer.to_str())
    steps = [{"type": "Replace", "pattern": {"String": layout.TOKEN_BREAKER}, "content": ""}, fields["normalizer"]]
    normalizer = {"type": "Sequence", "normalizers": list(filter(None, steps))}
    return fields | {"normalizer": normalizer, "truncation": None, "padding": None}


def _chat_template(tokenizer: Any) -> str | None:
    template = tokenizer and tokenizer.chat_template
    return (template.get("default") if isinstance(template, dict) else template) or None


def _laid_out(
    weights: Mapping[str, Weight], conversion: Conversion, machines: Mapping[str, Any]
) -> Mapping[str, Weight]:
    """Only a CPU's integer products unpack six bits faster than they could read the two that are saved."""
    if not conversion.int8_activations or list(machines.get("targets") or ()) != ["cpu"]:
        return weights
    narrow = {id(it): it for it in weights.values() if isinstance(it, Quantized) and it.has_six_bits}
    packed = {key: weight.in_six_bits() for key, weight in narrow.items()}  # Tied weights stay one.
    return {name: packed.get(id(weight), weight) for name, weight in weights.items()}


def write(source: Source, path: FilePath, conversion: Conversion, machines: Mapping[str, Any]) -> None:
    """`machines` has the targets and their kin, as for write_file()."""
    context = conversion.context or min(source.longest_context or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
    programs = Programs(source.model, _laid_out(source.weights, conversion, machines), context, conversion.parallel)
    if conversion.context:
        require_memory(programs.slot_bytes, f"the cache for {context} tokens", "use a lower --context or --max-tokens")
    tokenizer = _tokenizer_json(source.tokenizer)
    names = source.tokenizer.special_tokens_map if source.tokenizer else {}
    description = layout.Description(
        name=source.name,
        context=context,
        longest_context=source.longest_context,
        vocabulary=source.model.config.get_text_config(decoder=True).vocab_size,
        slots=programs.slots.count,
        is_recurrent=programs.is_recurrent,
        steps=programs.shapes(),
        generation=source.generation,
        chat_template=_chat_template(source.tokenizer),
        special_tokens={name: token for name, token in names.items() if isinstance(token, str)},
        control_tokens=[it["content"] for it in tokenizer["added_tokens"] if it["special"]] if tokenizer else [],
        python_tokenizer=None if tokenizer else source.tokenizer_place,
    )
    texts = {layout.DESCRIPTION: dataclasses.asdict(description), layout.TOKENIZER: tokenizer}
    options: dict[str, Any] = {
        "int8_activations": conversion.int8_activations,
        "half_products": any(isinstance(weight, Quantized) for weight in source.weights.values()),
    }
    with tqdm(desc="Tracing", total=len(description.steps) + 1, unit="step", leave=False, disable=None) as bar:
        functions = [(layout.COPY, programs.copy())]
        for shape in description.steps:
            functions.append((shape.name, programs.step(shape)))
            bar.update()
        bar.set_description("Compiling")
        write_file(
            path,
            [*map(_json_constant, texts, texts.values()), *programs.leaves.values()],
            functions,
            **options,
            **machines,
        )


def export(
    name: str,
    path: FilePath,
    conversion: Conversion,
    machines: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """Returns the revision of each checkpoint that went into the file."""
    _quieten()
    checkpoint = Checkpoint(name, trust_remote_code=conversion.trust_remote_code)
    if conversion.int8_activations and not (conversion.quantize or checkpoint.is_quantised):
        raise GenerateError("--int8-activations needs --quantize, or a quantised checkpoint")
    longest = checkpoint.context_length
    if longest and (conversion.context or 0) > longest:
        raise GenerateError(f"--context is {conversion.context}, but {name} takes only {longest} tokens")
    tokenizer = checkpoint.tokenizer()
    generation = with_changes({"eos_token_id": tokenizer.eos_token_id} | checkpoint.generation_config(), settings or {})
    settings_from(generation, checkpoint.config.get_text_config(decoder=True).vocab_size)  # Refuses a wrong one early.

    bits = conversion.quantize and int(conversion.quantize.removeprefix("int"))
    model, weights = checkpoint.load(Quantization(bits, conversion.group_size or DEFAULT_GROUP) if bits else None)
    short_name = Path(name).resolve().name if is_local(name) else name
    source = Source(short_name, model, weights, longest, tokenizer, checkpoint.tokenizer_place, generation)
    write(source, path, conversion, machines)
    return checkpoint.revisions
