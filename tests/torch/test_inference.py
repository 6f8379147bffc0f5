"""Inference graphs skip AOTAutograd, and their lowerings are kept on disk."""

import pytest
import torch
import torch.nn.functional as F
from canter._torch import backend
from torch.testing import assert_close


def on_canter(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="canter", fullgraph=True, **options)


def counted(monkeypatch, name):
    calls, function = [], getattr(backend, name)
    monkeypatch.setattr(backend, name, lambda *arguments: calls.append(name) or function(*arguments))
    return calls


def in_place(x):
    y = F.linear(x, x[0]).transpose(0, 1)
    before = y + 1
    y += 2
    z = y.contiguous().to(torch.float16).relu_()
    z *= before
    return y, z, before, x.detach(), x + torch.tensor([1.0, 2, 3, 4])


def through_a_view(x):
    y = x + 1
    flat = y.view(-1)
    y.mul_(2)
    return flat + 1


def into_a_part(x):
    y = x + 1
    y[0] = 5
    return y


def into_an_input(x):
    x.view(-1).add_(1)
    return x * 2


def new_shape(x):
    y = x + 1
    y.unsqueeze_(0)
    return y * 2


@pytest.mark.parametrize("function", [in_place, through_a_view, into_a_part, into_an_input, new_shape])
def test_writes_have_eagers_effects(function, monkeypatch):
    slow, ours = counted(monkeypatch, "_through_aot_autograd"), torch.randint(5, (2, 3, 4)).float()
    theirs = ours.clone()
    with torch.inference_mode():
        assert_close((on_canter(function)(ours), ours), (function(theirs), theirs), check_stride=True)
    assert bool(slow) == (function is not in_place)


def test_changing_floats_are_passed_on_each_call(monkeypatch, programs):
    slow, compiled = (
        counted(monkeypatch, "_through_aot_autograd"),
        on_canter(lambda x, a: x * (a + 1) - a, dynamic=True),
    )
    for a in (0.5, 0.25, 3.0):
        assert_close(compiled(torch.ones(3), a), torch.ones(3))
    assert (len(programs), slow) == (1, [])


@pytest.fixture
def traces(monkeypatch, tmp_path):
    """Turns the disk cache on, and grows with each graph that is not found there."""
    monkeypatch.setenv("CANTER_CACHE_MB", "16")
    monkeypatch.setenv("CANTER_CACHE_DIR", str(tmp_path))
    return counted(monkeypatch, "trace_inference")


def look_up(table, index, scale=2):
    rows = table[index] * scale
    return rows, rows[1:].T, table[0]


def test_a_lowering_is_found_again_and_a_damaged_one_is_replaced(traces, tmp_path):
    def check(length, count):
        table, index = torch.randn(6, 4), torch.arange(length) % 6
        compiled = on_canter(look_up, dynamic=True)
        assert_close(compiled(table, index), look_up(table, index), check_stride=True)
        with pytest.raises(IndexError, match=r"test_inference.py"):
            compiled(table, index + 6)
        assert len(traces) == count

    check(7, 1)
    check(20, 1)
    [entry] = tmp_path.glob("*.torch")
    entry.write_bytes(entry.read_bytes()[:-9])
    check(7, 2)
    check(7, 2)


def test_graphs_that_differ_do_not_share_an_entry(traces):
    table, index = torch.randint(9, (4, 4)), torch.tensor([3, 1])
    calls = [(table, index, 2), (table, index, 3), (table, index, 2.0), (table.T, index, 2), (table.float(), index, 2)]
    for arguments in calls * 2:
        assert_close(on_canter(look_up)(*arguments), look_up(*arguments))
    assert len(traces) == len(calls)


def test_a_cache_that_is_off_or_cannot_be_written_is_no_error(traces, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name, value in (("CANTER_CACHE_DIR", str(tmp_path / "file" / "cache")), ("CANTER_CACHE_MB", "0")):
        with monkeypatch.context() as settings:
            settings.setenv(name, value)
            assert on_canter(lambda x: x + 1)(torch.arange(2)).tolist() == [1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
