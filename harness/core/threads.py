"""Holds torch, BLAS and OpenMP to one thread.

Their threads spin while they wait for each other. Fitting is thousands of small operations, and on a busy machine each
would wait for a thread that is not running.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    """For the libraries that are loaded by now. Each gets its own setting back afterwards."""
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        for pool in (*([torch] if torch else []), *_pools(len(sys.modules))):
            if (threads := pool.get_num_threads() or 1) > 1:
                stack.callback(pool.set_num_threads, threads)
                pool.set_num_threads(1)
        yield


@lru_cache(maxsize=1)
def _pools(modules: int) -> list[Any]:
    """Finding them is slow, so it is done again only after an import."""
    return list(ThreadpoolController().lib_controllers)
