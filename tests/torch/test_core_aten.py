"""Each op of Core ATen beside eager PyTorch."""

import functools

import pytest
import torch
from canter._torch.backend import CompiledGraph
from canter._torch.decompositions import decompositions
from core_aten_cases import CASES, UNREPEATABLE, Named
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

NOT_COVERED = {"nonzero"}


def core_ops():
    names = {name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    return {name for name in names if torch.Tag.core in find(name).tags}


def find(name):
    return functools.reduce(getattr, (name if "." in name else f"{name}.default").split("."), torch.ops.aten)


def copies(tensors):
    """With the same strides and offsets."""
    return [x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()) for x in tensors]


def test_every_core_op_has_cases():
    assert core_ops() - set(CASES) == NOT_COVERED
    assert len(CASES) == 192  # The count in docs/pytorch.md.


@pytest.mark.parametrize("name", sorted(CASES))
def test_matches_eager(name):
    for case in CASES[name]:
        *arguments, named = case if isinstance(case[-1], Named) else (*case, {})
        leaves, structure = pytree.tree_flatten((arguments, dict(named)))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

        def call(*given, leaves=leaves, structure=structure):
            rest = iter(given)
            arguments, named = structure.unflatten(next(rest) if isinstance(x, torch.Tensor) else x for x in leaves)
            if name == "resize_":  # torch.compile leaves the resizing of an input to eager PyTorch.
                arguments[0] = arguments[0].clone()
            results = pytree.tree_leaves(find(name)(*arguments, **named))
            # Of these ops, the other results are scratch space whose contents PyTorch does not define.
            results = results[:1] if name in ("_embedding_bag", "_native_batch_norm_legit_no_training") else results
            # A bare view of an input would be made by PyTorch, and not by the op's rule.
            return [x.clone() if isinstance(x, torch.Tensor) else x for x in results]

        ours, theirs = copies(tensors), copies(tensors)
        mode = "symbolic" if name.startswith("sym_") else "fake"
        graph = make_fx(torch.func.functionalize(call), decompositions(), mode)(*copies(tensors))
        actual = CompiledGraph(graph, {})(list(ours))
        expected = call(*theirs)
        if name in UNREPEATABLE:
            actual, expected = ([x.zero_() for x in results] for results in (actual, expected))
        torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=name in UNREPEATABLE)
        torch.testing.assert_close(ours, theirs, equal_nan=True)
