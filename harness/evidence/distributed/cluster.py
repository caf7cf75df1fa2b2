"""Connects to Ray for as long as a stage runs."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node

from harness.core.errors import HarnessError, one_line
from harness.core.progress import log

CONNECT_ATTEMPTS = 2


@contextmanager
def connection(address: str | None) -> Iterator[None]:
    """To the cluster at `address`, or else to a new instance. One that the caller has made is used, and left open."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its notices, and the workers' output
        if ray.is_initialized():
            log.info("Using the Ray connection that this process already has")
        else:
            stack.callback(ray.shutdown, wait_for_processes=True)
            if address is None or address == "local":
                stack.enter_context(on_loopback())
                ray.init("local", include_dashboard=False, resources={"TPU": 0}, logging_level=logging.ERROR)
            else:
                _join(address)
        yield


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keeps a new instance from reaching, or being reached from, any other machine. `ray.init` has no such option.

    Ray finds its address by routing to a public DNS server, and listens there, unless clusters are off. Its API
    server starts even without a dashboard, and asks the clouds' metadata servers even with usage reports off. Looking
    for TPUs can ask them too, which `resources={"TPU": 0}` prevents. Under `uv run` it copies the working folder.
    """
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}),
        patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        patch.object(Node, "start_api_server"),
    ):
        yield


def _join(address: str) -> None:
    try:
        with patch.object(ray_constants, "NUM_REDIS_GET_RETRIES", CONNECT_ATTEMPTS):
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise HarnessError(
            f"cannot join Ray at {address} ({one_line(error):.300}); run this on one of the cluster's machines, "
            "with --ray_address auto or the HOST:PORT that `ray start` printed"
        ) from error
