"""Adds `canter` and `canter_vulkan` to JAX. JAX calls `initialize` when it first looks for back ends."""

import os
import warnings

PLATFORM = "canter"
VULKAN_PLATFORM = "canter_vulkan"
TESTED_VERSIONS = ("0.10.2", "0.12.1", "0.12.2")


def _warn_if_untested(version: str) -> None:
    if version not in TESTED_VERSIONS:
        warnings.warn(f"Canter is tested with jax {', '.join(TESTED_VERSIONS)}, but not with {version}.", stacklevel=2)


def initialize() -> None:
    import jax

    from canter._jax import hooks

    # Someone who has only installed the package hears nothing of it.
    chosen = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM in chosen or VULKAN_PLATFORM in chosen:
        _warn_if_untested(jax.__version__)
    hooks.install(PLATFORM, "cpu")
    if VULKAN_PLATFORM in chosen:
        only = os.environ.get("CANTER_VULKAN_DEVICE")
        hooks.install(VULKAN_PLATFORM, f"vulkan:{only}" if only else "vulkan")
