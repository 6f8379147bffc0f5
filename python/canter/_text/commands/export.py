"""`canter export`."""

import sys
from argparse import Namespace
from pathlib import Path

from canter._text.flags import conversion_in, sampling_in
from canter._text.model import LanguageModel


def run(options: Namespace) -> None:
    machines = {"targets": options.target, "cpus": options.cpu, "gpus": options.gpu, "device": options.device}
    settings = sampling_in(options)
    LanguageModel.export(options.model, options.output, settings=settings, **machines, **conversion_in(options))
    print(f"{options.output}: {Path(options.output).stat().st_size / 1e6:,.1f} MB", file=sys.stderr)
