"""Rewrites a graph's linear layers to multiply 8-bit integers, at twice the rate of bfloat16 or more.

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


def quantise_linears(graph: Model, rows: int, vnni: bool) -> None:
    """Those that take a square number of `rows`, one per patch, and so not the sensitive projection at the end."""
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
        whole, steps = _quantise_weights(weights.get_node().data, rotation)
        product = ops.matmul(levels, _scaled(whole, steps), False, True) if vnni else _convolve(levels, whole, steps)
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


def _quantise_weights(
    weights: NDArray[np.float32], rotation: NDArray[np.float32]
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Without VNNI, the products of two neighbours must add up within 16 bits. Every CPU gets weights that do."""
    rotated = (weights.reshape(-1, len(rotation)) @ rotation).reshape(weights.shape)
    largest = np.abs(np.hstack([rotated, rotated[:, :-1:2] + rotated[:, 1::2]])).max(axis=1, keepdims=True)
    steps = np.maximum(largest, _TINY) / 127
    return np.round(rotated / steps).astype(np.int8), steps.astype(np.float32)


def _scaled(whole: NDArray[np.int8], steps: NDArray[np.float32]) -> Node:
    return ops.multiply(ops.convert(ops.constant(whole), "f32"), steps)


def _convolve(levels: Node, whole: NDArray[np.int8], steps: NDArray[np.float32]) -> Node:
    """The same product as a 1 x 1 convolution, the only form for which OpenVINO has a fast kernel without VNNI."""
    _, rows, width = levels.shape
    side = math.isqrt(rows)
    image = ops.transpose(ops.reshape(levels, [1, side, side, width], False), [0, 3, 1, 2])
    kernel = _scaled(whole[..., None, None], steps[..., None, None])
    product = ops.convolution(image, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    return ops.reshape(ops.transpose(product, [0, 2, 3, 1]), [1, rows, -1], False)
