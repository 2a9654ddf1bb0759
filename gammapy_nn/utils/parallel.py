"""An ordered map over worker processes, on gammapy's backends.

gammapy's own pool keeps every result until the last one is in, hands them over in the order they
finish, and waits for ever when a worker is killed. This one does none of that.
"""

import copy
import gc
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

from gammapy.utils import parallel
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Any], Callable[[], Any]]

_worker: dict[str, Callable] = {}


def resolve_backend(backend: str | None) -> str:
    """The name of ``backend`` or, for None, of gammapy's default."""
    name = parallel.ParallelBackendEnum(backend or parallel.BACKEND_DEFAULT).value
    if name == "ray" and not parallel.is_ray_available():
        raise ModuleNotFoundError("parallel_backend 'ray' needs: pip install 'gammapy_nn[ray]'")
    return name


def local_jobs(n_jobs: int | None) -> int:
    """How many of ``n_jobs``, or of gammapy's default, this process may start on its machine."""
    wanted = max(n_jobs or parallel.N_JOBS_DEFAULT, 1)
    return 1 if multiprocessing.parent_process() else min(wanted, os.cpu_count() or 1)


def ordered_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None = None,
    backend: str | None = None,
    describe: Callable[[Item], str] = str,
) -> Generator[Result, None, None]:
    """Yield ``function(item)`` for each item in order, holding a few results at a time.

    ``function`` is sent to each worker once. ``n_jobs`` and ``backend`` default to gammapy's
    settings. ``describe`` names the items that were under way if a worker dies.
    """
    backend = resolve_backend(backend)
    n_jobs = min(n_jobs or parallel.N_JOBS_DEFAULT, len(items))
    if backend == "multiprocessing" and n_jobs > 1:
        n_jobs = local_jobs(n_jobs)
    if n_jobs <= 1:
        yield from map(function, items)
        return
    pool, deaths = _ray_pool() if backend == "ray" else (_process_pool, BrokenProcessPool)
    work: Callable[[Any], Result] = function
    tasks: Sequence = items
    if backend == "multiprocessing" and multiprocessing.get_start_method() == "fork":
        work, tasks = lambda i: function(items[i]), range(len(items))  # the workers have them
    pending: deque[Callable[[], Result]] = deque()
    with pool(work, n_jobs) as submit:
        for i in range(len(items)):
            try:
                pending.extend(map(submit, tasks[i + len(pending) : i + 2 * n_jobs]))
                result = pending.popleft()()
            except deaths as error:
                names = ", ".join(map(describe, items[i : i + 2 * n_jobs]))
                raise RuntimeError(
                    f"A worker process died during one of: {names}. The usual cause is too little "
                    "memory: lower n_jobs."
                ) from error
            yield result


@contextmanager
def _process_pool(function: Callable, n_jobs: int) -> Iterator[Submit]:
    pool = ProcessPoolExecutor(n_jobs, initializer=_start_process, initargs=(function,))
    try:
        yield lambda item: pool.submit(_call, item).result
    finally:
        pool.shutdown(cancel_futures=True)


def _ray_pool() -> tuple[Callable, type[Exception]]:
    from ray.exceptions import RayError
    from ray.util.multiprocessing import Pool

    # Ray hands arrays over read-only, and gammapy writes into them: hence the copies.
    @contextmanager
    def pool(function: Callable, n_jobs: int) -> Iterator[Submit]:
        def submit(item: Any) -> Callable[[], Any]:
            result = workers.apply_async(lambda x: _call(copy.deepcopy(x)), (item,))
            return lambda: copy.deepcopy(result.get())

        with Pool(n_jobs, lambda f: _start(copy.deepcopy(f)), (function,)) as workers:
            yield submit

    return pool, RayError


def _start(function: Callable) -> None:
    # A forked worker hangs in its parent's thread pool unless it keeps to one thread.
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    threadpool_limits(1)
    _worker["function"] = function


def _start_process(function: Callable) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.freeze()  # a collection would copy each page of the parent's objects
    threading.Thread(target=end_with_parent, daemon=True).start()
    _start(function)


def _call(item: Any) -> Any:
    return _worker["function"](item)
