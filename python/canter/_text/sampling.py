"""Chooses each token from the logits, in the order of steps that transformers uses."""

from collections.abc import Sequence

import numpy as np

from canter._text.errors import GenerateError
from canter._text.settings import Settings


class Sampler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._random = None if settings.temperature == 0 else np.random.default_rng(settings.seed)

    def choose(self, logits: np.ndarray, tokens: Sequence[int], prompt_length: int) -> int:
        """`tokens` are the prompt and the answer so far. This overwrites the logits."""
        if not np.isfinite(logits.max()):
            raise GenerateError("the model's logits are not finite; its weights may be damaged")
        self._penalise(logits, tokens, prompt_length)
        logits[[token for token in self._forbidden(tokens, prompt_length) if token < len(logits)]] = -np.inf
        best = int(logits.argmax())
        if self._random is None or not np.isfinite(logits[best]):
            return best
        candidates, weights = self._likeliest(logits, logits[best])
        totals = weights.cumsum()
        return int(candidates[totals.searchsorted(self._random.random() * totals[-1])])

    def _penalise(self, logits: np.ndarray, tokens: Sequence[int], prompt_length: int) -> None:
        settings = self._settings
        if settings.logit_bias:
            logits[list(settings.logit_bias)] += list(settings.logit_bias.values())
        if (factor := settings.repetition_penalty) != 1:
            seen = np.array(tokens)
            logits[seen] = np.where(logits[seen] < 0, logits[seen] * factor, logits[seen] / factor)
        if settings.frequency_penalty or settings.presence_penalty:
            said, counts = np.unique(np.array(tokens[prompt_length:], int), return_counts=True)
            logits[said] -= counts * settings.frequency_penalty + settings.presence_penalty

    def _forbidden(self, tokens: Sequence[int], prompt_length: int) -> list[int]:
        settings, answered = self._settings, len(tokens) - prompt_length
        forbidden = list(settings.suppress_tokens)
        forbidden += settings.begin_suppress_tokens if answered == 0 else ()
        forbidden += settings.ends if answered < settings.min_new_tokens else ()
        if 0 < (size := settings.no_repeat_ngram_size) <= len(tokens):
            grams = np.lib.stride_tricks.sliding_window_view(np.array(tokens), size)
            forbidden += grams[(grams[:, :-1] == grams[-1, 1:]).all(1), -1].tolist()
        return forbidden

    def _likeliest(self, logits: np.ndarray, best: float) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that top_k, top_p and min_p leave, and their chances as shares of the likeliest one's."""
        settings = self._settings
        least = np.partition(logits, -settings.top_k)[-settings.top_k] if 0 < settings.top_k < len(logits) else -np.inf
        candidates = np.flatnonzero(logits >= least)
        with np.errstate(over="ignore"):
            weights = np.exp((logits[candidates].astype(np.float64) - best) / settings.temperature)
        lightest = settings.min_p
        if settings.top_p < 1:
            ordered = np.sort(weights)[::-1]
            totals = ordered.cumsum()
            lightest = max(lightest, ordered[totals.searchsorted(settings.top_p * totals[-1])])
        is_kept = (weights >= lightest) & (weights > 0)
        return candidates[is_kept], weights[is_kept]
