"""Runs the command in a process of its own, in which something then goes wrong."""

import errno
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from harness.cli import main

# The libraries are imported once, in the process that all the others are forked from.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        __name__,
        "harness.evaluate",
        "harness.data.sources",
        "harness.models.hf.engine",
        "harness.models.hf.lora",
        "transformers.models.qwen2_5_vl.modeling_qwen2_5_vl",
    ]
)


class Command:
    """`harness ARGUMENTS...`, started. `fault` is called in its process first."""

    def __init__(self, arguments, log, fault=None):
        self.log = log
        self.process = CONTEXT.Process(target=_run, args=(arguments, log, fault), daemon=True)
        self.process.start()

    def wait(self):
        """Its exit status, and all that it printed."""
        self.process.join(300)
        self.process.kill()
        return self.process.exitcode, self.log.read_text()


def _run(arguments, log, fault):
    import harness.evidence.collector

    harness.evidence.keys.TIMED_QUESTIONS = 0
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if fault:
        fault()
    sys.exit(main(arguments))


def kill_in_write(folder, after, naming):
    """SIGKILL in the middle of a file in `folder`, after so many whole ones, of those with `naming` in their path."""
    opened = 0

    def watch(event, arguments):
        nonlocal opened
        if event != "open" or not isinstance(arguments[0], str | Path) or not arguments[2] & os.O_WRONLY:
            return
        if (
            Path(arguments[0]).is_relative_to(folder)
            and naming in str(arguments[0])
            and (opened := opened + 1) == after + 1
        ):
            Path(arguments[0]).write_bytes(b'{"half": ')
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def cut_the_network():
    def refuse(event, _):
        if event in ("socket.getaddrinfo", "socket.connect"):
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    sys.addaudithook(refuse)
