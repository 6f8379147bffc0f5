"""Continuous batching: any number of answers share the decoder, and each step takes them all a little further.

A slot of the cache remembers its tokens after their answer has ended. So a prompt that starts as an earlier one did, be
it with a system message or with a conversation so far, is read only from where the two differ.
"""

import itertools
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from canter import _native
from canter._text.decoder import Decoder, Row
from canter._text.errors import GenerateError, TooLongError
from canter._text.sampling import Sampler
from canter._text.settings import Settings
from canter._text.tokenizer import TextStream, Tokenizer

Ending = Literal["stop", "max_tokens", "context", "cancelled", "error"]


class Answer:
    """The engine adds to `pieces`, and sets `ending` after the last. Another thread may read them, and cancel."""

    def __init__(self, prompt: Sequence[int], settings: Settings, text: TextStream) -> None:
        self.tokens = list(prompt)  # The prompt's, and then its own.
        self.prompt_length = len(prompt)
        self.reused = 0  # The prompt's tokens that were in the cache already.
        self.pieces: deque[str] = deque()
        self.ending: Ending | None = None
        self.error: Exception | None = None
        self.began = self.first_at = self.last_at = time.perf_counter()
        self.settings, self._sampler, self._text = settings, Sampler(settings), text

    @property
    def length(self) -> int:
        return len(self.tokens) - self.prompt_length

    def cancel(self) -> None:
        self.ending = self.ending or "cancelled"

    def fail(self, error: Exception) -> None:
        self.error, self.ending = error, "error"

    def take_text(self) -> str:
        """What has come since the last call."""
        return "".join(self.pieces.popleft() for _ in range(len(self.pieces)))

    def extend(self, logits: np.ndarray, context: int) -> None:
        token = self._sampler.choose(logits, self.tokens, self.prompt_length)
        self.tokens.append(token)
        self.last_at = time.perf_counter()
        self.first_at = self.last_at if self.length == 1 else self.first_at
        is_end = token in self.settings.ends
        self.pieces.append("" if is_end else self._text.add(token))
        is_cut = self.length == self.settings.max_tokens
        if is_end or is_cut or self._text.has_stopped or len(self.tokens) == context:
            self.pieces.append(self._text.finish())
            self.ending = "stop" if is_end or self._text.has_stopped else "max_tokens" if is_cut else "context"


@dataclass
class _Slot:
    number: int
    tokens: list[int] = field(default_factory=list)  # Those whose keys and values it has.
    answer: Answer | None = None
    last_used: int = 0

    @property
    def unread(self) -> int:
        return len(self.answer.tokens) - len(self.tokens) if self.answer else 0


class Engine:
    """Any thread may submit(), but only one at a time may step()."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer) -> None:
        self._decoder, self._tokenizer, self._description = decoder, tokenizer, decoder.description
        self._slots = [_Slot(number) for number in range(self._description.slots)]
        self._waiting: deque[Answer] = deque()
        self._admissions = itertools.count(1)

    @property
    def has_work(self) -> bool:
        return bool(self._waiting) or any(slot.answer for slot in self._slots)

    def submit(self, prompt: Sequence[int], settings: Settings, *, continues: bool = False) -> Answer:
        """With `continues`, the answer's text is to follow the prompt's directly."""
        about = self._description
        if len(prompt) >= about.context:
            raise TooLongError(
                f"the prompt has {len(prompt)} tokens, but {about.name} takes only {about.context}, with its answer"
            )
        if strange := [token for token in prompt if not 0 <= token < about.vocabulary]:
            raise GenerateError(f"the prompt has the token {strange[0]}, but the model knows only {about.vocabulary}")
        answer = Answer(prompt, settings, TextStream(self._tokenizer, settings.stop, prompt if continues else ()))
        self._waiting.append(answer)
        return answer

    def step(self) -> None:
        """Reads a portion of one prompt, and adds a token to every answer whose prompt has been read."""
        for slot in self._slots:
            slot.answer = slot.answer if slot.answer and not slot.answer.ending else None
        while self._waiting and self._waiting[0].ending:
            self._waiting.popleft()
        try:
            # One prompt is read at a time, so that the next can start from what they have in common.
            if self._waiting and all(slot.unread <= 1 for slot in self._slots):
                self._admit()
            answering = [slot for slot in self._slots if slot.unread == 1]
            if reading := [slot for slot in self._slots if slot.unread > 1]:
                self._advance(reading[:1], self._decoder.portion(reading[0].unread))
            if answering:
                self._advance(answering, 1)
        except BaseException as error:  # The cache may be half written.
            for slot in self._slots:
                slot.tokens = []
                if slot.answer and isinstance(error, _native.Error):
                    slot.answer.fail(error)
            if not isinstance(error, _native.Error):
                raise

    def _in_common(self, slot: _Slot, prompt: Sequence[int]) -> int:
        """The last token is always read again, for its logits."""
        pairs = zip(slot.tokens, prompt[:-1], strict=False)
        count = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        return 0 if self._description.is_recurrent and count < len(slot.tokens) else count

    def _admit(self) -> None:
        if not (free := [slot for slot in self._slots if not slot.answer]):
            return
        answer = self._waiting.popleft()
        common = [self._in_common(slot, answer.tokens) for slot in self._slots]
        source = max(self._slots, key=lambda slot: (common[slot.number], not slot.answer))
        answer.reused = common[source.number]
        # A slot that is mostly about something else is kept for whoever comes back to that.
        goes_on = not source.answer and 2 * answer.reused >= len(source.tokens)
        target = source if goes_on else min(free, key=lambda slot: slot.last_used)
        target.answer, target.last_used = answer, next(self._admissions)
        self._decoder.copy(source.number, target.number, range(common[target.number], answer.reused))
        target.tokens = answer.tokens[: answer.reused]

    def _advance(self, slots: Sequence[_Slot], count: int) -> None:
        answers = [slot.answer for slot in slots if slot.answer]
        rows = [
            Row(slot.number, len(slot.tokens), answer.tokens[len(slot.tokens) : len(slot.tokens) + count])
            for slot, answer in zip(slots, answers, strict=True)
        ]
        for slot, answer, row, logits in zip(slots, answers, rows, self._decoder.step(rows), strict=True):
            slot.tokens += row.tokens
            if slot.unread == 0:
                try:
                    answer.extend(logits, self._description.context)
                except GenerateError as error:
                    answer.fail(error)
                    self._decoder.clear(slot.number, len(slot.tokens))
                    slot.tokens = []
