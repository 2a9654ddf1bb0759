"""Compiled loops run over a batch of tensors, on as many threads as torch uses."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor


def is_compiled(tensor: Tensor) -> bool:
    """Whether the loops serve ``tensor``. Other types and devices go through torch."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def as_array(tensor: Tensor) -> np.ndarray:
    """``tensor`` in one piece of memory, without its gradient."""
    return tensor.detach().contiguous().numpy()


def on_threads(work: Callable[[slice], Any], n: int) -> list[Any]:
    """The results of ``work`` on the parts of a batch of ``n``."""
    threads = min(torch.get_num_threads(), n // 4)
    if threads <= 1:
        return [work(slice(0, n))]
    parts = [slice(n * i // threads, n * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))
