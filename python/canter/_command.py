"""The `canter` command."""

import ctypes
import os
import signal
import sys

from canter._library import library

TEXT_COMMANDS = ("generate", "chat", "serve", "export", "cache")


def main() -> int:
    # Python's own handling of these signals would not run until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.argv[1:] and sys.argv[1] in TEXT_COMMANDS:
        from canter._text import command

        return command.main(sys.argv[1], sys.argv[2:])
    arguments = [os.fsencode(argument) for argument in sys.argv]
    status = int(library().canter_main(len(arguments), (ctypes.c_char_p * (len(arguments) + 1))(*arguments)))
    if sys.argv[1:] == ["doctor"]:
        from canter._doctor import check_frameworks

        status |= check_frameworks()
    return status
