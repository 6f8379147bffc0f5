"""`canter serve`."""

import signal
import sys
from argparse import Namespace

from canter._text.conversion import Conversion
from canter._text.flags import conversion_in
from canter._text.server import serve
from canter._text.session import Session


def run(options: Namespace) -> None:
    session = Session(options.model, Conversion(**conversion_in(options)), options.device)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # A client that leaves must not end the process.
    serve(session, options.host, options.port, options.api_key, options.queue)
