"""`canter generate`: the prompt goes in, text streams to standard output, and figures follow it."""

import math
import sys
from argparse import Namespace

from canter._text.commands.terminal import open_for_one, text_of
from canter._text.engine import Answer
from canter._text.flags import sampling_in
from canter._text.session import is_exported

ENDINGS = {"max_tokens": ", cut off by --max-tokens", "context": ", the context is full"}


def _figures(answer: Answer) -> str:
    text = (
        f"prompt: {answer.prompt_length} tokens, {answer.prompt_length / (answer.first_at - answer.began):.1f} tokens/s"
    )
    text += f"; answer: {answer.length} tokens"
    if answer.length > 1:
        text += f", {(answer.length - 1) / (answer.last_at - answer.first_at):.1f} tokens/s"
    return text + ENDINGS.get(answer.ending or "", "")


def run(options: Namespace) -> None:
    text = text_of(sys.stdin.buffer.read() if options.prompt == "-" else options.prompt)
    session = open_for_one(options)
    prompt = session.encode(text, options.system and text_of(options.system), options.raw)
    settings = session.settings(sampling_in(options))

    longest = session.description.longest_context or math.inf
    needed = int(min(len(prompt) + (settings.max_tokens or 1), longest))
    if needed > session.description.context and not options.context and not is_exported(options.model):
        del session
        session = open_for_one(options, context=min(1 << (needed - 1).bit_length(), longest))

    answer = session.engine.submit(prompt, settings)
    for piece in session.follow(answer):
        print(piece, end="", flush=True)
    print(flush=True)
    print(_figures(answer), file=sys.stderr)
