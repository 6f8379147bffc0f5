"""How an answer is chosen: a model's generation_config.json, and what a request changes in it."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from canter._text.errors import GenerateError

DEFAULT_MAX_TOKENS = 512
DEFAULT_HOST, DEFAULT_PORT, DEFAULT_QUEUE = "127.0.0.1", 8000, 64


class Bounds(NamedTuple):
    kind: type
    wanted: str
    accepts: Callable[[Any], bool]

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, bool) or not isinstance(value, int | self.kind) or not self.accepts(value):
            raise GenerateError(f"{name} is {value!r}, which is not {self.wanted}")


COUNT = Bounds(int, "a whole number from 1 up", lambda n: n > 0)
NATURAL = Bounds(int, "a whole number from 0 up", lambda n: 0 <= n < 2**64)
SHARE = Bounds(float, "a number from 0 to 1", lambda x: 0 <= x <= 1)
PENALTY = Bounds(float, "a number from -2 to 2", lambda x: -2 <= x <= 2)
BOUNDS = {
    "max_tokens": COUNT,
    "temperature": Bounds(float, "a number from 0 up", lambda x: 0 <= x < math.inf),
    "top_k": NATURAL,
    "top_p": SHARE,
    "min_p": SHARE,
    "repetition_penalty": Bounds(float, "a number above 0", lambda x: 0 < x < 1e9),
    "frequency_penalty": PENALTY,
    "presence_penalty": PENALTY,
    "min_new_tokens": NATURAL,
    "no_repeat_ngram_size": NATURAL,
    "seed": NATURAL,
}
CONFIG_NAMES = {"max_tokens": "max_new_tokens", "stop": "stop_strings", "ends": "eos_token_id"}  # Where they differ.
TURN_SAMPLING_ON = ("temperature", "top_k", "top_p", "min_p")

# These entries of a config do not change the text, and nor do the rest at these values.
_WITHOUT_EFFECT = ("_", "transformers_", "bos_", "pad_", "use_cache", "cache_", "output_", "return_", "do_sample")
_NEUTRAL = dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "typical_p", "length_penalty"), 1)


@dataclass(frozen=True)
class Settings:
    """The defaults are those of transformers."""

    max_tokens: int | None = None
    temperature: float = 1  # 0 takes the likeliest token.
    top_k: int = 50  # 0 keeps all.
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    no_repeat_ngram_size: int = 0
    min_new_tokens: int = 0
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    stop: Sequence[str] = ()
    ends: Sequence[int] = ()
    seed: int | None = None


_FIELDS = {CONFIG_NAMES.get(it.name, it.name): it.name for it in dataclasses.fields(Settings)}  # By their config names.


def with_changes(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes have the names of Settings' fields. One that is None changes nothing."""
    if unknown := changes.keys() - _FIELDS.values():
        raise TypeError(f"there is no setting {min(unknown)!r}; there are: {', '.join(_FIELDS.values())}")
    given = {CONFIG_NAMES.get(name, name): value for name, value in changes.items() if value is not None}
    return {**config, **given, "do_sample": config.get("do_sample") or any(name in given for name in TURN_SAMPLING_ON)}


def settings_from(config: Mapping[str, Any], vocabulary: int) -> Settings:
    chosen = {name: config[key] for key, name in _FIELDS.items() if config.get(key) is not None}
    for name in BOUNDS.keys() & chosen.keys():
        BOUNDS[name].check(name, chosen[name])
    for name in {"stop", "ends"} & chosen.keys():
        chosen[name] = [chosen[name]] if isinstance(chosen[name], str | int) else list(chosen[name])
    if not all(isinstance(stop, str) and stop for stop in chosen.get("stop", ())):
        raise GenerateError("each stop must be a string that is not empty")
    for token in chosen.get("logit_bias", ()):
        if not 0 <= token < vocabulary:
            raise GenerateError(f"logit_bias has the token {token}, but the model knows only {vocabulary}")
    if not config.get("do_sample"):
        chosen["temperature"] = 0
    return Settings(**chosen)


def ignored_in(config: Mapping[str, Any]) -> list[str]:
    """The entries with which transformers would choose other tokens than Canter does."""
    strange = (key for key in config if key not in _FIELDS and not key.startswith(_WITHOUT_EFFECT))
    return [f"{key}={config[key]!r}" for key in strange if config[key] and config[key] != _NEUTRAL.get(key)]
