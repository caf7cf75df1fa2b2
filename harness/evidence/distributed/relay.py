"""The actor between the driver, which Ray cannot call, and the workers."""

import asyncio
import os
from typing import Any

import ray

from harness.evidence.distributed.messages import Message
from harness.evidence.distributed.pool import Pool
from harness.evidence.distributed.worker import Assignment, Worker

STDERR = 2


class Relay:
    """It also runs the Ray Data job and so owns the workers: killing it ends them all, at once."""

    def __init__(self) -> None:
        self.inbox: asyncio.Queue[tuple[Message, asyncio.Future[Any]]] = asyncio.Queue()

    async def run(self, assignment: Assignment, pool: Pool, shards: int) -> None:
        myself = ray.get_runtime_context().current_actor
        await asyncio.to_thread(_run_job, (assignment, myself), pool, shards)

    async def say(self, message: Message) -> Any:
        """For a worker: the driver's answer to its message."""
        answer = asyncio.get_running_loop().create_future()
        self.inbox.put_nowait((message, answer))
        return await answer

    async def listen(self) -> Message:
        """For the driver, which answers each message before it listens for the next."""
        message, self.owed = await self.inbox.get()
        return message

    async def answer(self, value: Any) -> None:
        self.owed.set_result(value)


def _run_job(worker_arguments: tuple[Assignment, Any], pool: Pool, shards: int) -> None:
    from ray import data

    # Ray Data's plans and notices stay in its log files, and its errors are raised.
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR)
    context = data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # it sees no progress within a shard, nor in a download
    data.from_items(list(range(shards)), override_num_blocks=shards).map_batches(
        Worker,
        fn_constructor_args=worker_arguments,
        batch_size=1,
        compute=data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=1),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    ).materialize()
