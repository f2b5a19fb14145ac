"""A CUDA graph's rules on the CPU: operations are replayed on the same tensors, and no Python runs between them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Each would copy between host and device, which a CUDA graph cannot record.
FORBIDDEN = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"}


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        assert operation.overloadpacket.__name__ not in FORBIDDEN, operation
        result = operation(*arguments, **options or {})
        self.calls.append((operation, arguments, options or {}, result))
        return result


def record_operations(work):
    work()
    with _Recorder() as recorder:
        output = work()

    def replay():
        for operation, arguments, options, recorded in recorder.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*arguments, **options)), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return output

    return replay
