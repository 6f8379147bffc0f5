"""These tests run PyTorch on Canter, with eager PyTorch as the reference. `./dev test --all` runs them."""

import functools
import os
import re

import pytest
import torch

os.environ["CANTER_CACHE_MB"] = "0"
os.environ["OMP_NUM_THREADS"] = "1"  # For subprocesses, whose idle threads would spin beside the other tests.


@pytest.fixture(autouse=True)
def fresh_start():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def programs(monkeypatch):
    """The text of each program that is compiled during the test."""
    from canter import _native

    texts, compile_text = [], _native.Executable

    def record(text, **options):
        texts.append(text)
        return compile_text(text, **options)

    monkeypatch.setattr(_native, "Executable", record)
    return texts


@pytest.fixture
def folder(tmp_path):
    """A small Llama in several shards, with a short context."""
    from language_models import edit_json, save_tokenizer
    from small_models import causal

    causal("llama").save_pretrained(tmp_path / "model", max_shard_size="100KB")
    edit_json(tmp_path / "model/config.json", max_position_embeddings=100)
    save_tokenizer(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def command(capsys):
    """Runs one of the commands for language models in this process."""
    from canter._text.command import main

    def run(name, *arguments, status=0):
        capsys.readouterr()
        assert main(name, [*map(str, arguments)]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def generate(command):
    return functools.partial(command, "generate")


@pytest.fixture
def refused(generate):
    def run(pattern, *arguments):
        output = generate(*arguments, status=1)
        assert not output.out
        assert re.fullmatch(rf"error: .*{pattern}.*\n", output.err)

    return run
