"""Times transformers' models under torch.compile(backend="canter"), beside eager PyTorch and Inductor.

The weights are random, the sizes those of the published models, and every result is compared with eager's. The three
take short turns in one process, and the turn with the median ratio is reported. A compile time is that of the first
call with empty caches, and includes PyTorch's tracing.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

TURN_SECONDS, SETTLE_SECONDS = 0.3, 0.05
Inputs = dict[str, Any]


def text(length: int = 128) -> torch.Tensor:
    return torch.randint(3, 30000, (1, length))


def causal(config: Any) -> tuple[Any, Inputs]:
    return hf.AutoModelForCausalLM.from_config(config), {"input_ids": text(), "use_cache": False}


def llama_like(kind: Any, width: int, hidden: int, layers: int, heads: int, key_heads: int, vocabulary: int) -> Any:
    return kind(
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )


def qwen2_config() -> Any:
    return llama_like(hf.Qwen2Config, 896, 4864, 24, 14, 2, 151936)


def bart() -> tuple[Any, Inputs]:
    inputs = {"input_ids": text(), "decoder_input_ids": text(32), "use_cache": False}
    return hf.BartForConditionalGeneration(hf.BartConfig()), inputs


def whisper() -> tuple[Any, Inputs]:
    inputs = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": text(32), "use_cache": False}
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig()), inputs


MODELS: dict[str, Callable[[], tuple[Any, Inputs]]] = {
    "gpt2": lambda: causal(hf.GPT2Config()),
    "llama_135m": lambda: causal(llama_like(hf.LlamaConfig, 576, 1536, 30, 9, 3, 49152)),
    "qwen2_0.5b": lambda: causal(qwen2_config()),
    "bart_large": bart,
    "whisper_tiny": whisper,
    "bert_base": lambda: (hf.BertModel(hf.BertConfig()), {"input_ids": text()}),
    "resnet_50": lambda: (hf.ResNetModel(hf.ResNetConfig()), {"pixel_values": torch.randn(1, 3, 224, 224)}),
}


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def turn(call: Callable[[], Any]) -> float:
    time.sleep(SETTLE_SECONDS)  # Lets the last engine's threads stop spinning.
    times = [seconds(call)]
    while sum(times) < TURN_SECONDS:
        times.append(seconds(call))
    return statistics.median(times)


def print_beside_eager(about: str, names: list[str], prepare: Callable[[str], dict[str, Callable[[], Any]]]) -> None:
    """The whole of a benchmark whose cases each have two calls: eager PyTorch's, and then Canter's."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(names)}")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are: {', '.join(names)}")

    print("| case | eager ms | Canter ms | speed |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CANTER_CACHE_DIR"] = cache
        for name in options.cases or names:
            calls = prepare(name)
            turns = [[turn(call) for call in calls.values()] for _ in range(options.turns)]
            eager, canter = sorted(turns, key=lambda times: times[0] / times[1])[len(turns) // 2]
            print(f"| `{name}` | {eager * 1e3:.3g} | {canter * 1e3:.3g} | {eager / canter:.2f}x |", flush=True)
            torch.compiler.reset()


def prepare(name: str, backends: list[str]) -> tuple[dict[str, Callable[[], Any]], dict[str, float]]:
    """A call for each engine, and the seconds that each back end took to compile."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    model.eval()
    expected = model(**inputs)[0]
    calls: dict[str, Callable[[], Any]] = {"eager": lambda: model(**inputs)}
    compiling = {}
    for backend in backends:
        compiled = torch.compile(copy.copy(model), backend=backend, fullgraph=True)
        call = calls[backend] = lambda compiled=compiled: compiled(**inputs)  # type: ignore[misc]
        compiling[backend] = seconds(call) - seconds(call)
        torch.testing.assert_close(call()[0], expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    return calls, compiling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of: {', '.join(MODELS)}")
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no model {', '.join(sorted(unknown))}; there are: {', '.join(MODELS)}")
    backends = ["canter"] if options.no_inductor else ["canter", "inductor"]
    torch.set_grad_enabled(False)
    for backend in backends:  # What a process pays once, such as imports, is left out.
        torch.compile(lambda x: x.sin() + 1, backend=backend)(torch.ones(64))

    columns = [f"{backend.title()} {what}" for backend in backends for what in ("ms", "speed", "compile s")]
    print(f"| model | eager ms | {' | '.join(columns)} |\n| --- |{' ---: |' * (1 + len(columns))}")
    speeds: dict[str, list[float]] = {backend: [] for backend in backends}
    for name in options.models or MODELS:
        calls, compiling = prepare(name, backends)
        turns = [{engine: turn(call) for engine, call in calls.items()} for _ in range(options.turns)]
        times = sorted(turns, key=lambda times: times["eager"] / times["canter"])[len(turns) // 2]
        cells = [f"`{name}`", f"{times['eager'] * 1e3:.1f}"]
        for backend in backends:
            speeds[backend].append(times["eager"] / times[backend])
            cells += [f"{times[backend] * 1e3:.1f}", f"{speeds[backend][-1]:.2f}x", f"{compiling[backend]:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        torch.compiler.reset()
    print("| geomean | |", *(f"| **{statistics.geometric_mean(speeds[backend]):.2f}x** | |" for backend in backends))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CANTER_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        main()
