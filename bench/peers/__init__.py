"""Canter beside the CPU runtimes that people deploy on."""

import os

# Each peer reports its use unless these are set before it is imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")
