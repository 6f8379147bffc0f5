"""Measures the language models behind `canter generate`.

speed       beside llama.cpp on the same Q4_0 and Q4_K_M files, of random weights in the shape of Qwen1.5-0.5B
start       from the command to its first token, for SmolLM2-135M at int4
large       the same for Qwen-7B's shape with random int4 weights
perplexity  of each quantised mode, on a real model and the text of Python's language reference
"""

import argparse
import functools
import os
import pydoc_data.topics
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from canter._convert import export
from canter._convert.quantization import Quantization
from canter._convert.weights import Plain, Weight
from canter._text.conversion import DEFAULT_GROUP, Conversion
from canter._text.decoder import Decoder, Row
from gguf_models import write_gguf
from pytorch import SETTLE_SECONDS, llama_like, seconds

PROMPT, ANSWER, LONG_CONTEXT = 128, 32, 4096
THIS_CPU = {"targets": ["cpu"], "cpus": ["native"]}
# An engine takes the place to go on from and some tokens, and returns the logits after the last.
Engine = Callable[[int, list[int]], np.ndarray]


def on_canter(checkpoint: Path, int8_activations: bool) -> Engine:
    path = checkpoint.with_suffix(".canter")
    export.export(str(checkpoint), path, Conversion(int8_activations=int8_activations, parallel=1), THIS_CPU)
    return functools.partial(Decoder(path).read, 0)


def on_llama_cpp(path: Path, flash_attention: bool) -> Engine:
    import llama_cpp

    threads = len(os.sched_getaffinity(0))
    llama = llama_cpp.Llama(
        str(path),
        n_ctx=LONG_CONTEXT,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attention,
        verbose=False,
    )

    def feed(position: int, tokens: list[int]) -> np.ndarray:
        llama.n_tokens = position
        llama.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), [llama.n_vocab()]).copy()

    return feed


def quantised_by_llama_cpp(floats: Path, kind: str) -> Path:
    import llama_cpp

    path, settings = floats.with_name(f"{kind}.gguf"), llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(floats), bytes(path), settings) != 0:
        raise SystemExit(f"llama.cpp could not quantise to {kind}")
    return path


def rates(engine: Engine, tokens: list[int], start: int) -> tuple[float, float]:
    """Tokens a second from `start` on: for a prompt, and for the median of the single tokens after it."""
    time.sleep(SETTLE_SECONDS)
    prefill = seconds(functools.partial(engine, start, tokens[start : start + PROMPT]))
    places = range(start + PROMPT, start + PROMPT + ANSWER)
    return PROMPT / prefill, 1 / statistics.median(seconds(functools.partial(engine, k, [tokens[k]])) for k in places)


def race(kind: str, path: Path, tokens: list[int], turns: int) -> None:
    peers = {"llama.cpp": on_llama_cpp(path, False), "llama.cpp, flash attention": on_llama_cpp(path, True)}
    engines = peers | {"Canter, int8 activations": on_canter(path, True), "Canter, exact": on_canter(path, False)}
    logits = {name: engine(0, tokens[:PROMPT]) for name, engine in engines.items()}
    exact = logits["Canter, exact"]
    gaps = {name: np.linalg.norm(found - exact) / np.linalg.norm(exact) for name, found in logits.items()}
    if not max(gaps.values()) < 0.1:
        raise SystemExit(f"the engines disagree on {kind}: {gaps}")
    for start in 0, LONG_CONTEXT - PROMPT - ANSWER:
        for engine in engines.values():
            engine(0, tokens[: start + 1])
        taken = [{name: rates(engine, tokens, start) for name, engine in engines.items()} for _ in range(turns)]
        for name in engines:
            cells = [kind, f"{start + PROMPT + ANSWER:,}", name]
            for phase in (0, 1):
                best = max(peers, key=lambda peer: statistics.median(turn[peer][phase] for turn in taken))
                cells.append(f"{statistics.median(turn[name][phase] for turn in taken):.1f}")
                cells.append(f"{statistics.median(turn[name][phase] / turn[best][phase] for turn in taken):.2f}x")
            print(f"| {' | '.join(cells)} | {gaps[name]:.1%} |", flush=True)


def speed(options: argparse.Namespace) -> None:
    config = llama_like(hf.Qwen2Config, 1024, 2816, 24, 16, 16, 151936)
    write_gguf(hf.Qwen2ForCausalLM(config).requires_grad_(False), floats := options.scratch / "floats.gguf", ["F16"])
    tokens = torch.randint(config.vocab_size, [LONG_CONTEXT]).tolist()
    print("| file | context | engine | prefill tokens/s | ratio | decode tokens/s | ratio | logits differ by |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |")
    for kind in ("Q4_0", "Q4_K_M"):
        race(kind, quantised_by_llama_cpp(floats, kind), tokens, options.turns)


def first_token(*arguments: str | Path) -> tuple[float, str]:
    """The seconds until `canter generate` prints, and its own figures."""
    command, began = [Path(sys.executable).with_name("canter"), "generate", *arguments], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        has_printed, waited = process.stdout.read(1), time.perf_counter() - began
        figures = process.stderr.read().decode().strip()
    if process.returncode or not has_printed:
        raise SystemExit(figures)
    return waited, figures


def report_start(turns: int, *arguments: str | Path) -> None:
    question = "Why is the sky blue?", "--max-tokens", "16"
    first, *later = (first_token(*arguments[:1], *question, *arguments[1:]) for _ in range(1 + turns))
    waited, figures = sorted(later)[turns // 2]
    print(f"First run: {first[0]:.1f} s. Later runs: {waited:.2f} s to the first token; {figures}")


def start(options: argparse.Namespace) -> None:
    report_start(options.turns, options.model, "--quantize", "int4", "--int8-activations")


def large(options: argparse.Namespace) -> None:
    with torch.device("meta"):
        model = hf.AutoModelForCausalLM.from_config(hf.Qwen2Config(intermediate_size=11008)).eval()
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    weights: dict[str, Weight] = {name: Plain(torch.rand(x.shape)) for name, x in tensors.items() if x.ndim < 2}
    for name in (name for name, x in tensors.items() if x.ndim == 2):
        weights[name] = matrix = Quantization(4, 128).allocate(tensors[name].shape, transposed=False)
        matrix.codes.view(torch.int64).random_(-(2**63), None)
        matrix.scales[0].uniform_(0.001, 0.003)
        torch.as_tensor(matrix.zero).uniform_(7, 8)
    tokenizer, path = hf.AutoTokenizer.from_pretrained(options.model), options.scratch / "large.canter"
    known = {"suppress_tokens": list(range(len(tokenizer), model.config.vocab_size))}  # The others would print nothing.
    source = export.Source("large", model, weights, tokenizer=tokenizer, generation=known)
    took = seconds(lambda: export.write(source, path, Conversion(int8_activations=True, parallel=1), THIS_CPU))
    print(
        f"{sum(x.numel() for x in tensors.values()) / 1e9:.2f} G weights, {path.stat().st_size / 1e9:.2f} GB", end="; "
    )
    print(f"tracing, compiling and writing: {took:.0f} s")
    report_start(options.turns, path)


def perplexity(options: argparse.Namespace) -> None:
    length, passages, together, path = 512, 16, 8, options.scratch / "model.canter"
    text = "".join(dict.fromkeys(pydoc_data.topics.topics.values()))
    tokens = hf.AutoTokenizer.from_pretrained(options.model).encode(text, verbose=False)
    starts = range(0, len(tokens) - length, len(tokens) // passages)

    def measure(**conversion: Any) -> str:
        export.export(options.model, path, Conversion(context=length, parallel=together, **conversion), THIS_CPU)
        decoder, losses = Decoder(path), []
        for first in range(0, passages, together):
            places = np.array(starts[first : first + together])
            for k in range(length):
                logits = decoder.step([Row(slot, k, [tokens[place + k]]) for slot, place in enumerate(places)])
                wanted = torch.tensor([tokens[place + k + 1] for place in places])
                losses.append(torch.nn.functional.cross_entropy(torch.from_numpy(logits), wanted))
        return f"{torch.stack(losses).mean().exp():.2f}"

    torch.set_num_threads(1)  # PyTorch's idle threads spin, and would take the cores from Canter's.
    print("| weights | group | bits a weight | exact | int8 activations |\n| --- | ---: | ---: | ---: | ---: |")
    print(f"| float | | | {measure()} | |", flush=True)
    for mode in (Quantization(8, DEFAULT_GROUP), Quantization(4, 32), Quantization(4, DEFAULT_GROUP)):
        cells = [f"int{mode.bits}", str(mode.group), f"{mode.size_of(1 << 20) / (1 << 17):g}"]
        for rounds in (False, True):
            cells.append(measure(quantize=cells[0], group_size=mode.group, int8_activations=rounds))
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    measures = {measure.__name__: measure for measure in (speed, start, large, perplexity)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for start and perplexity")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CANTER_CACHE_DIR"], options.scratch = scratch, Path(scratch)
        measures[options.measure](options)


if __name__ == "__main__":
    main()
