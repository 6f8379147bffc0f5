"""These tests run JAX on Canter, with XLA:CPU beside it as a reference."""

import os
from collections.abc import Iterator

import pytest
from plans import Plan

os.environ["JAX_PLATFORMS"] = "canter,cpu"
os.environ["KERAS_BACKEND"] = "jax"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["CANTER_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def x64() -> Iterator[None]:
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def plan(tmp_path_factory, monkeypatch):
    import jax

    def make(function, *arguments, **options):
        folder = tmp_path_factory.mktemp("dump")
        monkeypatch.setenv("CANTER_DUMP", str(folder))
        jax.jit(function, **options).lower(*arguments).compile()
        (program,) = folder.iterdir()
        return Plan(program)

    return make
