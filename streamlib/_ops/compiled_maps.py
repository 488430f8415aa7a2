"""Chooses the maps whose image transforms run compiled. That changes no row, only the speed."""

from copy import copy
from importlib import import_module
from math import prod
from typing import Any

from streamlib._graph.contract import Node, Size
from streamlib.transforms.fusion import Fused, fused

from .map import Map

# Of uint8 pixels in one pass. From here on, the kernel wins back the time to load numba within a few epochs.
KERNEL_BYTES = 64 << 20


def compiled_maps(node: Node) -> Node:
    """The graph with those maps marked. Their kernel is loaded now, so that forked workers inherit it."""
    node = node.over(*map(compiled_maps, node.inputs))
    if not (isinstance(node.op, Map) and _gains(node.op, below := node.inputs[0])):
        return node
    import_module("streamlib.transforms.kernels")
    step = copy(node.op)
    step.compiled = True
    if strided := getattr(below.op, "strided", None):  # only the kernel will see its images
        below = Node(strided(), below.inputs, below.seed_words)
    return Node(step, (below,), node.seed_words)


def _gains(step: Map, below: Node) -> bool:
    run = fused(step.operations, compiled=True)[0]
    if len(step.inputs) != 1 or not isinstance(run, Fused) or (source := _source(below, step.inputs[0])) is None:
        return False
    shape, rows = source.image_shape(step.inputs[0]), _rows(below)
    large = shape is not None and (len(source) if rows is None else rows) * prod(shape) >= KERNEL_BYTES
    return large and run.suits_kernel(shape)


def _source(node: Node, name: str) -> Any:
    """The source from which a column comes unchanged, if it has `image_shape`: that of uint8 rows, or else None."""
    while not hasattr(op := node.op, "image_shape"):
        if len(node.inputs) != 1 or op.batch_size or (isinstance(op, Map) and name in op.outputs):
            return None
        node = node.inputs[0]
    return op if name in node.columns else None


def _rows(node: Node) -> Size:
    return node.op.size(*map(_rows, node.inputs))
