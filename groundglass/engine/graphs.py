"""CUDA graphs: a decoding step is recorded once for each size, then replayed without Python or kernel launches."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


def to_device[In](inputs: In, device: torch.device) -> In:
    moved: In = tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs)
    return moved


class Graphs[In, Out]:
    """An output is valid until the next call, because all graphs share their memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recorded: dict[Hashable, tuple[In, Callable[[], Out]]] = {}
        self._memory: torch.cuda._POOL_HANDLE | None = None

    def run(self, function: Callable[[In], Out], inputs: In, key: Hashable) -> Out:
        """`key` must tell apart all that `function` depends on, other than the tensors in `inputs`."""
        tensors = tree_leaves(inputs)
        key = (key, *(tensor.shape for tensor in tensors))
        if key not in self._recorded:
            fixed = to_device(inputs, self._device)
            self._recorded[key] = fixed, self._record(lambda: function(fixed))
        fixed, replay = self._recorded[key]
        for target, source in zip(tree_leaves(fixed), tensors, strict=True):
            target.copy_(source)
        return replay()

    def clear(self) -> None:
        """For when a tensor that the graphs point to has moved."""
        self._recorded.clear()
        self._memory = None

    def _record(self, work: Callable[[], Out]) -> Callable[[], Out]:
        with torch.cuda.device(self._device):
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            # A first run sets up libraries and tables, which cannot be recorded. Repeating a step is harmless.
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                work()
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
                output = work()
        self._memory = graph.pool()

        def replay() -> Out:
            graph.replay()
            return output

        return replay
