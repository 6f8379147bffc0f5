"""A language model's file, as steps that take tokens and give the next one's logits."""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from canter import _native
from canter._deploy.arrays import address_of, new_buffer
from canter._text import layout
from canter._text.errors import GenerateError
from canter._text.layout import Description, StepShape


class Row(NamedTuple):
    """Tokens for the sequence in a slot, of which the first goes at `position`."""

    slot: int
    position: int
    tokens: Sequence[int]


class Decoder:
    def __init__(self, path: str | os.PathLike[str], device: str = "cpu") -> None:
        program = _native.load(path, {"device": device})
        if layout.DESCRIPTION not in program.variables:
            raise GenerateError(f"{path} holds a program, but no language model; `canter export` makes one")
        self._instance = _native.Instance(program)
        self._functions = {function.name: function for function in program.functions}
        fields = json.loads(self.read_text(layout.DESCRIPTION))
        if fields["version"] > layout.VERSION:
            raise GenerateError(f"{path} is a language model of a newer Canter; upgrade this one")
        self.description = Description(**fields | {"steps": sorted(StepShape(*shape) for shape in fields["steps"])})
        self._lengths = sorted({shape.tokens for shape in self.description.steps})

    def read_text(self, name: str) -> str:
        spec = self._instance.program.variables[name].spec
        text = new_buffer(spec)
        self._instance.read(name, spec, address_of(text))
        return text.tobytes().decode()

    def portion(self, count: int) -> int:
        """How many of `count` tokens the next step should take. A half-full step beats several short ones."""
        padded = [length for length in self._lengths if count <= length < 2 * count + 4]
        if padded and not self.description.is_recurrent:
            return count
        return max(length for length in self._lengths if length <= count)

    def step(self, rows: Sequence[Row]) -> np.ndarray:
        """The logits after each row. That is one row of a portion(), or several of one token each."""
        length, last = len(rows[0].tokens), max(row.position for row in rows)
        shape = next(
            it
            for it in self.description.steps
            if it.sequences >= len(rows) and it.tokens >= length and it.visible >= last + it.tokens
        )
        request = np.zeros((shape.sequences, layout.HEADER + shape.tokens), np.int64)
        for place in range(shape.sequences):
            row = rows[min(place, len(rows) - 1)]  # Spare rows do the last one's work again.
            request[place, : layout.HEADER + length] = row.slot, row.position, length - 1, *row.tokens
        function = self._functions[shape.name]
        logits = new_buffer(function.results[0])
        self._instance.call(function, [address_of(request)], [address_of(logits)])
        return logits[: len(rows)]

    def read(self, slot: int, position: int, tokens: Sequence[int]) -> np.ndarray:
        """The logits after any number of tokens."""
        done = 0
        while done < len(tokens):
            count = self.portion(len(tokens) - done)
            logits = self.step([Row(slot, position + done, tokens[done : done + count])])
            done += count
        return logits[0]

    def copy(self, source: int, target: int, positions: range) -> None:
        """Copies those places of the cache from slot to slot, and maybe a few after them."""
        for start in positions[:: layout.COPIED_PLACES]:
            request = np.array([source, target, start], np.int64)
            self._instance.call(self._functions[layout.COPY], [address_of(request)], [])

    def clear(self, slot: int, length: int) -> None:
        """Zeroes all that a sequence of this length may have written. A mask does not hide a NaN."""
        self.copy(layout.NO_SLOT, slot, range(length + self._lengths[-1]))
