"""Every program that a test compiles is verified after each pass."""

import os

os.environ.setdefault("CANTER_VERIFY", "1")
