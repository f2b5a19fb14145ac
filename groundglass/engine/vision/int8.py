"""Rewrites a graph's linear layers to multiply 8-bit integers, at twice the rate of bfloat16.

A few outlying channels would use up the 8 bits. Rotating inputs and weights alike spreads them over their
neighbours and leaves the product unchanged, and each row is scaled as it arrives, so no calibration data is needed.
"""

import math

import numpy as np
from numpy.typing import NDArray
from openvino import Model, Node, Output
from openvino import opset13 as ops
from scipy.linalg import hadamard

_BLOCK = 64
_TINY = np.float32(1e-12)


def quantise_linears(graph: Model, rows: int) -> None:
    """Those that take `rows` rows, which leaves out the small and sensitive projection at the end."""
    # The query, key and value projections share one input.
    quantised: dict[Output, tuple[Node, Node]] = {}
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "MatMul":
            continue
        source, weights = node.input_values()
        if weights.get_node().get_type_name() != "Constant" or source.shape[-2] != rows:
            continue
        rotation = _rotation(source.shape[-1])
        if source not in quantised:
            quantised[source] = _quantise_rows(source, rotation)
        levels, scales = quantised[source]
        product = ops.matmul(levels, _quantise_weights(weights.get_node().data, rotation), False, True)
        node.output(0).replace(ops.multiply(product, scales).output(0))


def _rotation(width: int) -> NDArray[np.float32]:
    size = math.gcd(width, _BLOCK)
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return np.asarray(hadamard(size) * signs / math.sqrt(size), np.float32)


def _quantise_rows(source: Output, rotation: NDArray[np.float32]) -> tuple[Node, Node]:
    blocks = ops.reshape(source, [1, -1, len(rotation)], False)
    rotated = ops.reshape(ops.matmul(blocks, rotation.T.copy(), False, True), list(source.shape), False)
    largest = ops.maximum(ops.reduce_max(rotated, [-1], True), ops.negative(ops.reduce_min(rotated, [-1], True)))
    scales = ops.maximum(largest, _TINY)
    low, high = np.float32(-128 / 127), np.float32(1)
    return ops.fake_quantize(ops.divide(rotated, scales), low, high, low, high, 256), scales


def _quantise_weights(weights: NDArray[np.float32], rotation: NDArray[np.float32]) -> Node:
    rotated = (weights.reshape(-1, len(rotation)) @ rotation).reshape(weights.shape)
    scales = np.maximum(np.abs(rotated).max(axis=1, keepdims=True), _TINY) / 127
    return ops.multiply(ops.convert(ops.constant(np.round(rotated / scales).astype(np.int8)), "f32"), scales)
