"""Canter, a StableHLO compiler and runtime. To run JAX on it, set JAX_PLATFORMS=canter."""

from canter._library import library_path

__all__ = ["library_path"]
