"""Scale-out, on real Ray instances that stay on loopback. Only the arithmetic of GPUs is tested without one."""

import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.evidence import Samples
from harness.core.example import Prompt
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from harness.evidence import Backends, Collector, Store
from harness.evidence.distributed import OnRay
from harness.evidence.distributed import shard as sharding
from harness.evidence.distributed.pool import Pool, plan_pool
from harness.models import Backend, ImageRequests, ModelConfig, Outcome, Request, find_backend, registry
from harness.models.hf import HFBackend
from harness.models.registry import WithSampler
from tests.evaluate.test_store import METHODS, assert_same_results
from tests.projects import Project, timeless

ray = pytest.importorskip("ray")

ROOT = Path(__file__).parents[2]
TWO_WORKERS = ModelConfig(workers=2)


@pytest.fixture(autouse=True, scope="module")
def ray_environment():
    """Workers can import this file, and Ray leaves no token in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("RAY_AUTH_TOKEN", "only-for-these-tests")
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 0}')
        patch.setenv("RAY_worker_niceness", "0")  # or they starve beside other tests
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def single_process(blank_project, tmp_path_factory):
    folder = shutil.copytree(blank_project.folder, tmp_path_factory.mktemp("single") / "project")
    return Project(folder, blank_project.model).run(methods=METHODS)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def refuse_image_files(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".png"):
        raise AssertionError(f"a worker opened {arguments[0]}")


class Watched(HFBackend):
    """The real backend, on a worker that cannot open image files, and that notes each question that it answers."""

    def __init__(self, choice, cache_dir):
        super().__init__(choice, cache_dir)
        self.notes = cache_dir.parent / "notes"
        self.notes.mkdir(exist_ok=True)

    def collect(self, visits):
        sys.addaudithook(refuse_image_files)
        for outcomes in super().collect(visits):
            self.mishap(outcomes)
            with (self.notes / f"{os.getpid()}.answered").open("a") as file:
                file.writelines(f"{outcome.request.prompt.media.name}\n" for outcome in outcomes)
            yield outcomes

    def mishap(self, outcomes):
        pass


class KilledOnce(Watched):
    def mishap(self, outcomes):
        if (self.notes / f"{os.getpid()}.answered").exists():
            with suppress(FileExistsError):
                (self.notes / "killed").touch(exist_ok=False)
                die()


class Poisoned(Watched):
    def mishap(self, outcomes):
        if any(outcome.request.prompt.media.name == "13.png" for outcome in outcomes):
            die()


def answered_by_worker(project):
    return [path.read_text().split() for path in (project.folder / "notes").glob("*.answered")]


def test_two_workers_equal_one_process_and_share_its_store(project, single_process, cli, monkeypatch):
    monkeypatch.setattr(registry, "HFBackend", Watched)
    done = cli(*project.flags(methods=METHODS, workers=2))
    assert done.status == 0
    assert not ray.is_initialized()
    first, second = map(set, answered_by_worker(project))
    assert (len(first | second), first & second) == (40, set())
    assert done.out == cli("report", project.folder / "runs").out

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("all the evidence is stored"))
    again = project.run(methods=METHODS, workers=2)
    assert_same_results(again, single_process)
    assert timeless(again.results) == timeless(project.run(methods=METHODS).results)
    assert sum(map(len, answered_by_worker(project))) == 80


def test_a_worker_killed_midway_changes_nothing(project, single_process, monkeypatch, capfd):
    monkeypatch.setattr(registry, "HFBackend", KilledOnce)
    run = project.run(methods=METHODS, workers=2)
    assert (project.folder / "notes" / "killed").exists()
    assert run.complete
    assert_same_results(run, single_process)
    assert sum(map(len, answered_by_worker(project))) == 80  # nothing that had been reported is done again
    assert capfd.readouterr().out == ""


def test_an_input_that_kills_its_worker_fails_alone(project, cli, monkeypatch):
    monkeypatch.setattr(registry, "HFBackend", Poisoned)
    done = cli(*project.flags(methods="token_prob", workers=2, folds=2))
    assert done.status == 3
    assert "78 questions tested" in done.out
    for result in harness.load_results(project.folder / "runs"):
        assert [failure.id for failure in result.failures] == ["13/0", "13/1"]
        assert all(failure.cause.startswith("13.png: its worker died") for failure in result.failures)


class Echo(Backend):
    """Replies with the file's content and its own process id. Workers start without torch."""

    kind, name, device = "echo", "echo", "cpu"

    def __init__(self):
        pass

    def settings(self):
        return {}

    def flags(self):
        return {}

    def collect(self, visits):
        for visit in visits:
            reply = Reply(visit.media.read_bytes().decode(), (os.getpid(),), None, None)
            yield [
                Outcome(request, {need: reply if need == GREEDY else (reply,) for need in request.needs})
                for request in visit.requests
            ]


class DiesLoading(Echo):
    def load(self):
        die()


class CannotLoad(Echo):
    def load(self):
        raise HarnessError("cannot load echo: no weights")


def visits_of(images, questions=1):
    media = [Media.of(f"{index}.png", InMemory(f"{index:04}".encode())) for index in range(images)]
    return [
        ImageRequests(each, [Request(Prompt(each, str(text)), (GREEDY,)) for text in range(questions)])
        for each in media
    ]


def test_a_local_instance_stays_on_loopback_and_ends_when_closed(tmp_path):
    with closing(OnRay(Echo(), TWO_WORKERS, tmp_path)) as backend:
        assert next(backend.collect(visits_of(6)))
        processes = psutil.Process().children(recursive=True)
        ends = []
        for process in [psutil.Process(), *processes]:
            with suppress(psutil.NoSuchProcess):
                assert "UsageStatsHead" not in " ".join(process.cmdline())
                ends += [end.ip for line in process.net_connections() for end in (line.laddr, line.raddr) if end]
    assert ends
    assert all(ipaddress.ip_address(end.removeprefix("::ffff:")).is_loopback for end in ends)
    assert not ray.is_initialized()


@pytest.fixture(scope="class")
def shared_instance():
    from harness.evidence.distributed.cluster import connection

    with connection(None):
        yield


JOIN = """
import sys
from tests.evaluate.test_ray import Echo, ModelConfig, OnRay, Path, visits_of
batches = list(OnRay(Echo(), ModelConfig(ray_address=sys.argv[1]), Path(sys.argv[2])).collect(visits_of(3)))
print(*(reply.text for [outcome] in batches for reply in outcome.values.values()))
"""


@pytest.mark.usefixtures("shared_instance")
class TestOnTheCallersRay:
    def test_each_stage_has_workers_of_its_own(self, tmp_path):
        prompts = [visit.requests[0].prompt for visit in visits_of(4)]
        evidence = Collector(Backends(WithSampler(Echo(), Echo()), TWO_WORKERS, tmp_path), Store(tmp_path))
        evidence.collect(dict.fromkeys(prompts, (GREEDY, Samples(1))))
        replies = [evidence.read(prompt, GREEDY) for prompt in prompts]
        samples = [evidence.read(prompt, Samples(1))[0] for prompt in prompts]
        assert [reply.text for reply in replies + samples] == ["0000", "0001", "0002", "0003"] * 2
        assert not {reply.tokens for reply in replies} & {sample.tokens for sample in samples}
        assert ray.is_initialized()

    def test_another_process_joins_it_by_address(self, tmp_path):
        command = [sys.executable, "-c", JOIN, ray.get_runtime_context().gcs_address, tmp_path]
        assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "0000 0001 0002\n"

    @pytest.mark.parametrize(
        ("backend", "workers", "said"),
        [
            (CannotLoad(), 1, "cannot load echo: no weights"),
            (DiesLoading(), 1, "died 3 times while it loaded the model"),
            (Echo(), 3, "2 CPUs on 1 machine.*too few for 3"),
        ],
        ids=["cannot load", "dies loading", "too many workers"],
    )
    def test_what_cannot_start_is_one_line(self, backend, workers, said, tmp_path):
        with pytest.raises(HarnessError, match=said) as raised:
            list(OnRay(backend, ModelConfig(workers=workers), tmp_path).collect(visits_of(4)))
        assert "\n" not in str(raised.value)


def test_a_cluster_that_does_not_answer_is_one_line(tmp_path):
    from harness.evidence.distributed.cluster import on_loopback

    with socket.socket() as unanswered, on_loopback():
        unanswered.bind(("127.0.0.1", 0))
        choice = ModelConfig(ray_address=f"127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(HarnessError, match=r"^cannot join Ray at 127\.0\.0\.1:[^\n]*$"):
            list(OnRay(Echo(), choice, tmp_path).collect(visits_of(1)))


def test_a_worker_refuses_another_checkpoint_or_version(tiny_model, tmp_path):
    from harness.evidence.distributed.worker import Assignment

    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    assignment = Assignment(find_backend(ModelConfig(model=str(folder), device="cpu"), tmp_path), tmp_path)
    assignment.check_this_machine()
    with pytest.raises(HarnessError, match=r"transformers is .* there and 1\.0 here"):
        replace(assignment, versions={"transformers": "1.0"}).check_this_machine()
    for change in (lambda: (folder / "chat_template.jinja").write_text("other"), lambda: shutil.rmtree(folder)):
        change()
        with pytest.raises(HarnessError, match="missing there or holds other files"):
            assignment.check_this_machine()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ray_address": "auto", "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"model": "openai", "model_args": {"pretrained": "m", "base_url": "http://127.0.0.1:9/v1"}}, "on a server"),
    ],
)
def test_flags_that_workers_cannot_follow_are_refused(project, monkeypatch, changes, said):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("refused too late"))
    with pytest.raises(HarnessError, match=said):
        project.run(workers=2, **changes)


def test_a_missing_ray_names_the_extra_before_any_work(project, cli, asked, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = cli(*project.flags(workers=2))
    assert (done.status, done.out, asked) == (2, "", [])
    assert 'pip install ".[ray]"' in done.err.splitlines()[-1]
    assert project.run(methods="token_prob", limit=10).results


def test_the_run_does_not_import_ray():
    subprocess.run([sys.executable, "-c", "import sys, harness.evaluate; sys.exit('ray' in sys.modules)"], check=True)


def model(device="cuda", tensor_parallel_size=1, **others):
    return SimpleNamespace(
        device=device, arguments=SimpleNamespace(tensor_parallel_size=tensor_parallel_size), **others
    )


CLUSTER = [{"CPU": 2}, {"CPU": 64, "GPU": 8}, {"CPU": 24, "GPU": 4}]


@pytest.mark.parametrize(
    ("backend", "workers", "pool"),
    [
        (model(), None, Pool(12, cpus=6, gpus=1)),
        (model(device_map="cuda"), 5, Pool(5, cpus=6, gpus=1)),
        (model(tensor_parallel_size=4), None, Pool(3, cpus=24, gpus=4)),
        (model(tensor_parallel_size=8), None, Pool(1, cpus=64, gpus=8)),
        (model(device_map="auto"), None, Pool(3, cpus=24, gpus=4)),
        (model(device_map="auto"), 5, Pool(5, cpus=12, gpus=2)),
        (model(device_map={"a": 0, "b": "cuda:2", "c": "cpu"}), None, Pool(3, cpus=18, gpus=3)),
        (model("cpu"), 3, Pool(3, cpus=24)),
    ],
)
def test_workers_get_the_gpus_that_the_model_needs(backend, workers, pool):
    assert plan_pool(backend, workers, CLUSTER) == pool


@pytest.mark.parametrize(
    ("backend", "workers", "machines"),
    [(model(), 13, CLUSTER), (model(tensor_parallel_size=6), 2, CLUSTER), (model(), None, CLUSTER[:1])],
)
def test_workers_that_do_not_fit_are_refused(backend, workers, machines):
    with pytest.raises(HarnessError, match="too few"):
        plan_pool(backend, workers, machines)


@given(st.integers(1, 150), st.integers(1, 9), st.sets(st.integers(0, 149), max_size=8), st.integers(0, 300))
def test_every_request_ends_once_and_only_poison_fails(images, workers, poison, killed_at):
    """One worker is also killed by chance, and a late copy of each report arrives."""
    visits, poison = visits_of(images, questions=2), {f"{index}.png" for index in poison if index < images}
    outcomes, steps = [], iter(range(10**6))
    for shard in sharding.make_shards(visits, workers, "auto"):
        parcel = True
        while parcel:
            parcel, failed = shard.lend()
            outcomes += failed
            for request in (request for visit in parcel for request in visit.requests):
                if next(steps) == killed_at or request.prompt.media.name in poison:
                    shard.begin()
                    break
                outcomes += shard.settle([Outcome(request), Outcome(request)])
    assert Counter(id(each.request) for each in outcomes) == Counter(id(r) for visit in visits for r in visit.requests)
    assert {outcome.request.prompt.media.name for outcome in outcomes if outcome.error} == poison


def test_files_are_read_a_parcel_at_a_time_and_a_lost_one_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "PARCEL_BYTES", 8)
    for name in "abcd":
        (tmp_path / name).write_text(name * 4)
    a, b, c, d = (Media.of(name, tmp_path / name) for name in "abcd")
    clips = [replace(a, video=True, until=1), replace(a, video=True, until=2), b, c, d]
    shard = sharding.Shard([ImageRequests(each, [Request(Prompt(each, "?"), (GREEDY,))]) for each in clips])
    first, _ = shard.lend()
    assert [visit.media.source for visit in first] == [InMemory(b"aaaa"), InMemory(b"aaaa"), InMemory(b"bbbb")]
    shard.settle([Outcome(visit.requests[0]) for visit in first])
    (tmp_path / "c").unlink()
    second, failed = shard.lend()
    assert [visit.media.name for visit in second] == ["d"]
    assert [outcome.error for outcome in failed] == ["c: No such file or directory"]
