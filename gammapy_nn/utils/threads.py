"""Thread limits that end with their block."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import torch


@contextmanager
def torch_threads(n: int) -> Iterator[None]:
    """Run torch on ``n`` threads, then restore the caller's setting.

    One thread is also what keeps a forked worker from hanging in its parent's OpenMP pool.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(n)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def torch_threads_for(n_bins: int) -> AbstractContextManager[None]:
    """One thread for a cube too small to gain from more, and in any worker process."""
    alone = n_bins < 10**6 or multiprocessing.parent_process() is not None
    return torch_threads(1 if alone else torch.get_num_threads())


@contextmanager
def thread_map(n: int) -> Iterator[Callable]:
    """A `map` on ``n`` threads, for work in torch's inference mode."""
    with ThreadPoolExecutor(n) as pool:
        yield map if n == 1 else lambda work, *items: pool.map(torch.inference_mode()(work), *items)
