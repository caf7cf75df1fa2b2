"""Connects to Ray for as long as a stage runs."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.node import Node

from harness.core.errors import HarnessError, one_line
from harness.core.progress import log

CONNECT_SECONDS = 10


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
                _start()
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


def _start() -> None:
    try:
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, logging_level=logging.ERROR)
    except Exception as error:  # its time-outs have no narrower class
        raise HarnessError(f"Ray did not start ({one_line(error):.300}); run again, or leave out --workers") from error


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            head = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise HarnessError(
            f"cannot join Ray at {address} ({one_line(error):.300}); run this on one of the cluster's machines, "
            "with --ray_address auto or the HOST:PORT that `ray start` printed"
        ) from error
