"""The flags of the commands for language models."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any

from canter._text import conversion, settings

SAMPLING = {
    "max_tokens": ("N", f"the most new tokens (default: {settings.DEFAULT_MAX_TOKENS})"),
    "temperature": ("T", "0 takes the likeliest token"),
    "top_k": ("N", "choose among the N likeliest tokens; 0 is all"),
    "top_p": ("P", "choose among the likeliest tokens that make up P"),
    "min_p": ("P", "choose among the tokens that are at least P times as likely as the likeliest"),
    "repetition_penalty": ("R", "above 1, earlier tokens become less likely"),
    "seed": ("N", "makes the choices repeatable"),
}
SIZES = {
    "group_size": f"how many weights share a scale (default: {conversion.DEFAULT_GROUP})",
    "context": f"the most tokens in a prompt and its answer (default: the model's, up to {conversion.DEFAULT_CONTEXT})",
    "parallel": "how many answers can be under way at once",
}


def _number(bounds: settings.Bounds) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if bounds.accepts(value := bounds.kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {bounds.wanted}")

    return parse


def _names(text: str) -> list[str]:
    return text.split(",")


def _parser_for_model(command: str, description: str, *, samples: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"canter {command}", description=description, allow_abbrev=False)
    add = parser.add_argument
    exported = "" if command == "export" else "a file from `canter export`, "
    add("model", metavar="MODEL", help=f"{exported}a name on Hugging Face, a folder or a GGUF file")
    add("--device", default="cpu", metavar="NAME", help="cpu (the default), vulkan or vulkan:N; see `canter devices`")

    add = parser.add_argument_group("conversion").add_argument
    add("--quantize", choices=conversion.QUANTIZATIONS, help="round the weights")
    add("--int8-activations", action="store_true", help="round activations too, for faster integer products")
    for name, about in SIZES.items():
        add(f"--{name.replace('_', '-')}", type=_number(conversion.BOUNDS[name]), metavar="N", help=about)
    add("--trust-remote-code", action="store_true", help="run the Python code that comes with the model")

    if samples:
        add = parser.add_argument_group("sampling", "The defaults are the model's own.").add_argument
        for name, (letter, about) in SAMPLING.items():
            add(f"--{name.replace('_', '-')}", type=_number(settings.BOUNDS[name]), metavar=letter, help=about)
        add("--stop", action="append", metavar="TEXT", help="end the answer before this text; may be repeated")
    return parser


def _generate() -> argparse.ArgumentParser:
    parser = _parser_for_model("generate", "Generates text with a causal language model.")
    parser.add_argument("prompt", metavar="PROMPT", help="the text to answer or to continue; - reads standard input")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--system", metavar="TEXT", help="a system message for the chat template")
    add("--raw", action="store_true", help="continue the prompt as it is, without the chat template")
    return parser


def _chat() -> argparse.ArgumentParser:
    parser = _parser_for_model("chat", "Holds a conversation with a language model.")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    return parser


def _serve() -> argparse.ArgumentParser:
    parser = _parser_for_model("serve", "Serves a language model by OpenAI's API.", samples=False)
    add, natural = parser.add_argument, _number(settings.NATURAL)
    add("--host", default=settings.DEFAULT_HOST, help="the address to listen on (default: %(default)s)")
    add("--port", type=natural, default=settings.DEFAULT_PORT, help="0 takes any free one (default: %(default)s)")
    add("--api-key", default=os.environ.get("CANTER_API_KEY"), help="that clients must send (default: CANTER_API_KEY)")
    add("--queue", type=natural, default=settings.DEFAULT_QUEUE, help="requests that may wait (default: %(default)s)")
    return parser


def _export() -> argparse.ArgumentParser:
    parser = _parser_for_model("export", "Converts a language model to one file, which runs without PyTorch.")
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the .canter file to write")
    add("--target", type=_names, default="cpu,vulkan", metavar="NAMES", help="cpu, vulkan or both (the default)")
    add("--cpu", type=_names, default=(), metavar="NAMES", help="as for `canter compile` (default: native,x86-64-v3)")
    add("--gpu", type=_names, default=(), metavar="NAMES", help="as for `canter compile`")
    return parser


def _cache() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("canter cache", description="Lists or clears the converted language models.")
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    parser.add_argument("model", nargs="?", metavar="MODEL", help="only this one")
    return parser


PARSERS = {"generate": _generate, "chat": _chat, "serve": _serve, "export": _export, "cache": _cache}


def parse(command: str, arguments: Sequence[str]) -> argparse.Namespace:
    parser = PARSERS[command]()
    options = parser.parse_args(arguments)
    if getattr(options, "group_size", None) and not options.quantize:
        parser.error("--group-size needs --quantize")
    return options


def conversion_in(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("quantize", "int8_activations", "trust_remote_code", *SIZES)}


def sampling_in(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("stop", *SAMPLING)}
