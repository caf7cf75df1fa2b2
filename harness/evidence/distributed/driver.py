"""The user's own process, which alone reads the images and gets the outcomes."""

import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError

from harness.core.errors import HarnessError
from harness.core.progress import log
from harness.core.registry import FILE_MODULES
from harness.evidence.distributed.cluster import connection
from harness.evidence.distributed.messages import Begin, Borrow, Message, Report
from harness.evidence.distributed.pool import Pool, plan_pool
from harness.evidence.distributed.relay import Relay
from harness.evidence.distributed.shard import Shard, make_shards
from harness.evidence.distributed.worker import Assignment
from harness.models import Backend, ImageRequests, ModelConfig, Outcome


def collect(
    backend: Backend, visits: Sequence[ImageRequests], choice: ModelConfig, cache_dir: Path
) -> Generator[list[Outcome], None, None]:
    if not visits:
        return
    with connection(choice.ray_address):
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        pool = plan_pool(backend, choice.workers, machines)
        pool = replace(pool, workers=min(pool.workers, len(visits)))
        _announce(pool)
        for name in [name for name in sys.modules if name.startswith(FILE_MODULES)]:  # no worker could import them
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])  # type: ignore[no-untyped-call]
        shards = make_shards(visits, pool.workers, choice.batch_size)
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        relay: Any = ray.remote(Relay).options(num_cpus=0, label_selector=here).remote()
        try:
            job = relay.run.remote(Assignment(backend, cache_dir.resolve()), pool, len(shards))
            yield from _serve(relay, job, shards)
        except RayActorError as error:
            cause = str(error).strip().splitlines()[-1]
            raise HarnessError(
                f"Ray could not start or keep its actors ({cause:.300}); "
                "check that every machine has this environment, and run again to resume"
            ) from error
        finally:
            ray.kill(relay)


def _announce(pool: Pool) -> None:
    log.info("Starting %d worker(s) on Ray, each with %d GPU(s) and %d CPU(s)", pool.workers, pool.gpus, pool.cpus)
    kind, each = ("GPU", pool.gpus) if pool.gpus else ("CPU", pool.cpus)
    if (free := ray.available_resources().get(kind, 0)) < pool.workers * each:
        log.warning("Only %d %s(s) are free now; the other workers start when there is room", free, kind)


def _serve(relay: Any, job: Any, shards: Sequence[Shard]) -> Iterator[list[Outcome]]:
    """Answers the workers until the job ends, which it cannot do while one of them awaits an answer."""
    while True:
        heard = relay.listen.remote()
        if job in ray.wait([job, heard])[0]:
            ray.get(job)
            return
        answer, outcomes = _handle(ray.get(heard), shards)
        ray.get(relay.answer.remote(answer))
        if outcomes:
            yield outcomes


def _handle(message: Message, shards: Sequence[Shard]) -> tuple[list[ImageRequests], list[Outcome]]:
    """The worker's answer, and the outcomes that are new."""
    match message:
        case Begin(shard):
            shards[shard].begin()
            return [], []
        case Borrow(shard):
            return shards[shard].lend()
        case Report(shard, outcomes):
            return [], shards[shard].settle(outcomes)
    raise message
