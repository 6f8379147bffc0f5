"""`frozen_weights` on the CPU, where weights are packed once."""

import pytest
import torch
from canter import _native
from torch import nn
from torch.testing import assert_close

FROZEN = {"backend": "canter", "fullgraph": True, "options": {"frozen_weights": True}}


@pytest.fixture
def bindings(monkeypatch):
    """One item for each time that a program is given other weights, which it then packs."""
    made = []

    class Recorded(_native.Instance):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(None)

    monkeypatch.setattr(_native, "Instance", Recorded)
    return made


def test_weights_are_packed_again_only_when_they_change(bindings):
    first, second = (nn.Linear(70, 90).requires_grad_(False) for _ in range(2))
    compiled, x = torch.compile(lambda model, x: model(x), **FROZEN), torch.randn(20, 70)

    def check(model, count):
        assert_close(compiled(model, x), model(x))
        assert len(bindings) == count

    check(first, 1)
    check(second, 2)
    check(first, 2)
    first.weight.mul_(2)
    check(first, 3)
    first.weight.data = torch.randn(90, 70) / 8
    check(first, 4)
    check(second, 4)


def test_a_network_follows_its_batch_norms_statistics():
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU6(), nn.Conv2d(32, 32, 3, groups=32, padding=1)]
    model = nn.Sequential(*layers, nn.GroupNorm(4, 32), nn.Upsample(scale_factor=2), nn.Conv2d(32, 40, 3, padding=1))
    compiled, x = torch.compile(model.requires_grad_(False), **FROZEN), torch.randn(2, 3, 11, 12)
    for _ in range(2):
        model.train()(x + 3)
        model.eval()
        assert_close(compiled(x), model(x), rtol=1e-5, atol=1e-5)


def test_training_sees_each_step():
    model = nn.Linear(70, 90)
    compiled, optimiser = torch.compile(model, **FROZEN), torch.optim.SGD(model.parameters(), lr=0.5)
    x = torch.randn(20, 70)
    for _ in range(3):
        y = compiled(x)
        assert_close(y, model(x))
        y.square().mean().backward()
        optimiser.step()
