"""Which results in bf16 or f16 stay in f32: those of a product or a batch norm that only its epilogue reads, and the
weights that autocast rounds for a depthwise convolution, which multiplies in f32 anyway.

Nothing else can see such a result, and rounding it would cost both time and accuracy.
"""

import operator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
_BATCH_NORM = aten._native_batch_norm_legit_no_training
_SUMS = {aten.addmm, aten.bmm, aten.convolution, aten.mm, _BATCH_NORM}
_EPILOGUES = {aten.add, aten.clamp, aten.gelu, aten.hardtanh, aten.mul, aten.relu, aten.silu, _BATCH_NORM}
_VIEWS = {aten.permute.default, aten.view.default, aten._unsafe_view.default, operator.getitem}


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_sum(node: Node) -> bool:
    return _is_sum(node.args[0]) if node.target in _VIEWS and isinstance(node.args[0], Node) else _packet(node) in _SUMS


def _only_user(node: Node) -> Node | None:
    users = [user for user in node.users if _packet(user) is not aten._assert_tensor_metadata]
    return users[0] if len(users) == 1 else None


def _feeds_an_epilogue(node: Node) -> bool:
    if not (user := _only_user(node)):
        return False
    if _packet(user) is aten._to_copy:
        return bool(user.meta["val"].dtype == torch.float32)
    return _feeds_an_epilogue(user) if user.target in _VIEWS else _packet(user) in _EPILOGUES


def _rounds_depthwise_weights(node: Node) -> bool:
    if _packet(node) is not aten._to_copy or not (user := _only_user(node)):
        return False
    if _packet(user) is not aten.convolution or user.args[1] is not node:
        return False
    return bool(user.args[-1] != 1 and node.meta["val"].shape[1] == 1)


def stays_wide(node: Node) -> bool:
    return (_is_sum(node) and _feeds_an_epilogue(node)) or _rounds_depthwise_weights(node)
