"""Tests that need interrupt.c preloaded. test_exporter.py runs them in a process of their own."""

import ctypes
import functools
import itertools
import os
import shutil
import signal

import canter
import numpy as np
import pytest
from processes import succeed
from safetensors.numpy import save_file


@functools.cache
def exporter(code, weight):
    """Its result has the code's version in the tens, and the weights' in the ones."""
    made = canter.Exporter()
    weights = made.constant("w", np.full(3, weight, np.float32))
    made.function("f", lambda: weights.value + 10 * code)
    return made


def save(folder, code, weight=None):
    exporter(code, weight or code).save(folder / "m.canter", weights=folder / "w.safetensors", cpus="native")


def result(folder):
    return int(canter.load(folder / "m.canter").f()[0]) if (folder / "m.canter").exists() else None


def start(work, **settings):
    """Runs `work` in a child, with these variables of interrupt.c set. Its status is the result, or 255 on an error."""
    if (child := os.fork()) != 0:
        return child
    status = 255
    try:
        for name, value in settings.items():
            ctypes.c_int.in_dll(ctypes.CDLL(None), name).value = value
        status = work() or 0
    finally:
        os._exit(status)


def interrupted_saves(before, code, weight=None, how=signal.SIGKILL):
    """Copies of the folder, after a save that was interrupted at its first call, at its second, and so on."""
    exporter(code, weight or code)

    def work():
        save(folder, code, weight)
        return ctypes.c_int.in_dll(ctypes.CDLL(None), "calls_left").value > 0

    for call in itertools.count(1):
        folder = shutil.copytree(before, before.with_name(f"{before.name}-{code}.{call}"), symlinks=True)
        _, status = os.waitpid(start(work, calls_left=call, signal_to_raise=how), 0)
        yield folder
        if os.waitstatus_to_exitcode(status) == 1:
            return


def distinct_results(folders):
    return [value for value, _ in itertools.groupby(map(result, folders))]


@pytest.fixture
def old(tmp_path):
    (folder := tmp_path / "old").mkdir()
    save(folder, 1)
    return folder


@pytest.mark.parametrize(("weight", "new"), [(2, 22), (1, 21)], ids=["new_weights", "same_weights"])
def test_the_pair_is_the_old_one_and_then_the_new_one(old, weight, new):
    assert distinct_results(interrupted_saves(old, 2, weight)) == [11, new]


def test_a_full_disk_leaves_one_pair_or_the_other(old):
    folders = list(interrupted_saves(old, 2, how=0))
    assert set(map(result, folders)) == {11, 22}
    assert {len(list(it.iterdir())) for it in folders if result(it) == 11} == {2}


def test_a_first_save_gives_no_program_or_a_whole_one(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    assert distinct_results(interrupted_saves(empty, 2)) == [None, 22]


def test_weights_behind_a_link_are_replaced_there(old):
    (old / "store").mkdir()
    (old / "w.safetensors").rename(old / "store/w")
    (old / "w.safetensors").symlink_to("store/w")
    folders = list(interrupted_saves(old, 2))
    assert distinct_results(folders) == [11, 22]
    assert (folders[-1] / "w.safetensors").is_symlink()


def test_weights_can_be_swapped_by_hand_after_any_kill(old):
    for folder in interrupted_saves(old, 2):
        code = result(folder) // 10
        save_file({"w": np.full(3, 7, np.float32)}, folder / "w.safetensors")
        assert result(folder) == 10 * code + 7


def test_the_next_save_may_be_killed_too_and_clears_up(old):
    cut_short = [it for it in interrupted_saves(old, 2) if "cut short" in succeed("canter", "inspect", it / "m.canter")]
    for before in (cut_short[0], cut_short[-1]):
        folders = list(interrupted_saves(before, 3))
        assert distinct_results(folders) == [22, 33]
        assert [it.name for it in folders[-1].glob("w.*")] == ["w.safetensors"]
    next(cut_short[0].glob("*pending*")).unlink()
    with pytest.raises(canter.Error, match="its save was cut short"):
        result(cut_short[0])


def test_a_load_that_a_save_overtakes_gets_the_new_pair(old):
    loader = start(lambda: result(old), stops_at_weights=1)
    assert os.WIFSTOPPED(os.waitpid(loader, os.WUNTRACED)[1])
    save(old, 2)
    os.kill(loader, signal.SIGCONT)
    assert os.waitstatus_to_exitcode(os.waitpid(loader, 0)[1]) == 22
