"""One run of `canter generate`: the prompt goes in, text streams to standard output, and figures follow it."""

import itertools
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jinja2
import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
from tqdm import tqdm

from canter import _native
from canter._generate.checkpoint import Checkpoint
from canter._generate.decoder import Decoder
from canter._generate.errors import GenerateError, first_line
from canter._generate.quantization import Quantization
from canter._generate.sampling import Sampler, generate
from canter._torch.hlo import Builder

SAMPLING_DEFAULTS = {"temperature": 1, "top_k": 50, "top_p": 1, "repetition_penalty": 1}  # As in transformers.


def _decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        raise GenerateError(f"the prompt is not UTF-8 text, from byte {error.start}") from None


def _encode(tokenizer: Any, options: Namespace) -> list[int]:
    text = _decoded(sys.stdin.buffer.read() if options.prompt == "-" else os.fsencode(options.prompt))
    if options.raw or not tokenizer.chat_template:
        if options.system is not None:
            raise GenerateError(f"{options.model} has no chat template, so it takes no --system message")
        tokens = tokenizer.encode(text) or [tokenizer.bos_token_id]
        if tokens == [None]:
            raise GenerateError("the prompt is empty, and the model has no token to start from")
        return tokens
    messages = [] if options.system is None else [{"role": "system", "content": _decoded(os.fsencode(options.system))}]
    try:
        messages.append({"role": "user", "content": text})
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    except jinja2.TemplateError as error:
        raise GenerateError(f"the model's chat template refused the prompt: {first_line(error)}") from None


def _sampler(options: Namespace, settings: Any) -> Sampler:
    chosen = {
        name: next(x for x in (getattr(options, name), getattr(settings, name), default) if x is not None)
        for name, default in SAMPLING_DEFAULTS.items()
    }
    if not settings.do_sample and (options.temperature, options.top_k, options.top_p) == (None, None, None):
        chosen["temperature"] = 0
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if options.seed is None else options.seed)
    return Sampler(**chosen, generator=generator)


def _quieten() -> None:
    transformers.logging.set_verbosity_error()
    was_off = are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # This also turns off the bars of downloads.
    if sys.stderr.isatty() and not was_off:
        enable_progress_bars()


def _stream(answer: Iterator[int], decoder: Decoder, tokenizer: Any, prompt_length: int) -> tuple[list[float], int]:
    """Prints the text as it comes. Returns when each token came, not counting compiling, and the last token."""
    streamer, times, began = transformers.TextStreamer(tokenizer, skip_special_tokens=True), [], time.perf_counter()
    with tqdm(desc="Compiling, and reading", total=prompt_length, unit="token", leave=False, disable=None) as bar:
        decoder.on_progress = bar.update
        first = next(answer)
    for token in itertools.chain([first], answer):
        times.append(time.perf_counter() - began - decoder.compile_seconds)
        streamer.put(torch.tensor([token]))
    streamer.end()
    return times, token


def run(options: Namespace) -> None:
    _quieten()
    settings = {
        "device": options.device,
        "int8_activations": options.int8_activations or None,
        "half_products": bool(options.quantize) or None,
    }
    _native.Executable(Builder().module([]), **settings)  # Finds a wrong device before anything is downloaded.
    checkpoint = Checkpoint(options.model, trust_remote_code=options.trust_remote_code)
    tokenizer = checkpoint.tokenizer()
    prompt = _encode(tokenizer, options)
    context = checkpoint.context_length or len(prompt) + options.max_tokens
    if len(prompt) >= context:
        raise GenerateError(
            f"the prompt has {len(prompt)} tokens, but {options.model} takes only {context}, with its answer"
        )
    count = min(options.max_tokens, context - len(prompt))

    quantization = options.quantize and Quantization(int(options.quantize.removeprefix("int")), options.group_size)
    model, weights = checkpoint.load(quantization)
    if max(prompt) >= (vocabulary := model.config.get_text_config(decoder=True).vocab_size):
        raise GenerateError(f"the tokenizer gave token {max(prompt)}, but the model knows only {vocabulary}")
    torch.set_num_threads(1)  # PyTorch's idle threads spin, and would take the cores from Canter's.
    decoder = Decoder(model, weights, len(prompt) + count, **settings)
    listed = model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id} if listed is None else set(listed) if isinstance(listed, list) else {listed}
    answer = generate(decoder, _sampler(options, model.generation_config), prompt, count, ends)
    times, last = _stream(answer, decoder, tokenizer, len(prompt))

    figures = [f"prompt: {len(prompt)} tokens, {len(prompt) / times[0]:.1f} tokens/s", f"answer: {len(times)} tokens"]
    if len(times) > 1:
        figures[1] += f", {(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s"
    if last not in ends:
        figures[1] += ", cut off by --max-tokens" if count == options.max_tokens else ", the context is full"
    print(*figures, f"compiling: {decoder.compile_seconds:.1f} s", sep="; ", file=sys.stderr)
