import os
import time

import pytest
from gammapy.utils import parallel

from gammapy_nn.utils.parallel import ordered_map, resolve_backend

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two processors")


def late_if_even(i):
    time.sleep(0.03 * (i % 2 == 0))
    return i, os.getpid()


def touch(path):
    path.touch()


def test_results_come_in_order_from_gammapys_number_of_workers():
    with parallel.multiprocessing_manager(pool_kwargs={"processes": 2}):
        numbers, processes = zip(*ordered_map(late_if_even, range(9)), strict=True)
    assert numbers == tuple(range(9)) and os.getpid() not in processes
    assert list(ordered_map(late_if_even, [1])) == [(1, os.getpid())]


def test_workers_run_only_a_little_ahead(tmp_path):
    results = ordered_map(touch, [tmp_path / str(i) for i in range(50)], 2)
    next(results)
    results.close()
    assert 1 <= len(list(tmp_path.iterdir())) <= 4


def test_a_dead_worker_is_an_error_and_no_hang():
    with pytest.raises(RuntimeError, match="worker process died during one of: run 1, run 2"):
        list(ordered_map(os._exit, [1, 2], 2, describe="run {}".format))


def test_absent_ray_is_not_replaced_in_silence(monkeypatch):
    monkeypatch.setattr(parallel, "is_ray_available", lambda: False)
    with pytest.raises(ModuleNotFoundError, match=r"gammapy_nn\[ray\]"):
        resolve_backend("ray")
