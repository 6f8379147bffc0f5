"""The errors that the commands report as one message."""

from canter._native import Error


class GenerateError(Error):
    """The user can do something about it, and the message says what."""


class TooLongError(GenerateError):
    """A prompt leaves no room in the context for an answer."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
