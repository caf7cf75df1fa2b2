"""Scale-out, on real Ray instances that stay on loopback. Only the arithmetic of GPUs is tested without one."""

import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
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
from harness.core.registry import import_file
from harness.evidence import Backends, Collector, Store
from harness.evidence import workers as ray_workers
from harness.evidence.cluster import Pool, Worker, check_machine, plan_pool
from harness.evidence.workers import OnRay, Shard, make_shards
from harness.models import Backend, ImageRequests, ModelConfig, Outcome, Request, find_backend, registry
from harness.models.hf import HFBackend
from harness.models.registry import WithSampler
from tests.evidence.test_store import METHODS, assert_same_results
from tests.pictures import sign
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


def ray_processes(parent=None):
    """Those of the instances that it has started, with the process that started them."""
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            if Worker.__module__ in " ".join(child.cmdline()):
                found += [child, *child.children(recursive=True)]
    return found


def assert_ended(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes
    assert not list(filter(running, processes))


def script(function, *arguments):
    """The command that calls a function of this file."""
    call = f"import sys, {__name__} as tests; tests.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", call, *map(str, arguments)]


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

    def identity(self):
        """It makes the same evidence."""
        return {name: value for name, value in super().identity().items() if name != "code"}

    def collect(self, images):
        sys.addaudithook(refuse_image_files)
        for outcomes in super().collect(images):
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
    assert not ray_processes()
    first, second = map(set, answered_by_worker(project))
    assert (len(first | second), first & second) == (40, set())
    assert done.out == cli("report", project.folder / "runs").out

    monkeypatch.setattr(ray_workers, "ActorsProcess", lambda: pytest.fail("all the evidence is stored"))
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
    done = cli(*project.flags(methods="token_prob", workers=2, folds=2), "--log_samples")
    assert done.status == 3
    assert "78 questions tested" in done.out
    assert {row["id"] for row in project.rows()} - {sample["id"] for sample in project.samples()} == {"13/0", "13/1"}
    assert "13.png: its worker died" in done.err
    for result in harness.load_results(project.folder / "runs"):
        assert ["its worker died" in failure.cause for failure in result.failures] == [True, True]


class Echo(Backend):
    """Replies with the file's content and its own process id. Workers start without torch."""

    kind, name, device = "echo", "echo", "cpu"

    def __init__(self):
        self.config = ModelConfig()

    def settings(self):
        return {}

    def collect(self, images):
        for image in images:
            reply = Reply(image.media.read_bytes().decode(), (os.getpid(),), None, None)
            yield [
                Outcome(request, {need: reply if need == GREEDY else (reply,) for need in request.needs})
                for request in image.requests
            ]


class DiesLoading(Echo):
    def load(self):
        die()


class CannotLoad(Echo):
    def load(self):
        raise HarnessError("cannot load echo: no weights")


def images_of(count, questions=1):
    media = [Media.of(f"{index}.png", InMemory(f"{index:04}".encode())) for index in range(count)]
    return [
        ImageRequests(each, [Request(Prompt(each, str(text)), (GREEDY,)) for text in range(questions)])
        for each in media
    ]


def replies(backend, images):
    return [outcome.values[GREEDY] for batch in backend.collect(images) for outcome in batch]


class ShowsProxy(Echo):
    def collect(self, images):
        shown = Reply(f"{os.environ.get('http_proxy')} {os.environ.get('no_proxy')}", (os.getpid(),))
        yield [Outcome(request, {GREEDY: shown}) for image in images for request in image.requests]


def test_a_local_instance_stays_on_loopback_and_keeps_its_workers_until_closed(tmp_path, monkeypatch):
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        closing(OnRay(ShowsProxy(), TWO_WORKERS, tmp_path)) as backend,
    ):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        backend.load()
        loaded = {process.pid for process in ray_processes()}
        [first] = replies(backend, images_of(1))
        assert first.text == f"{os.environ['http_proxy']} None"  # for downloads
        assert first.tokens[0] in loaded
        assert next(backend.collect(images_of(300)))  # and the rest is left unread
        assert first in replies(backend, images_of(6))
        assert len(replies(backend, images_of(5))) == 5

        processes, ends = ray_processes(), []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                ends += [end.ip for line in process.net_connections() for end in (line.laddr, line.raddr) if end]
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert ends
    assert all(map(is_loopback, ends))
    assert_ended(processes)
    assert not ray.is_initialized()


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def echo(address="local"):
    with closing(OnRay(Echo(), ModelConfig(ray_address=address), Path.cwd())) as backend:
        print(*(reply.text for reply in replies(backend, images_of(3))))


def test_a_local_instance_tries_no_other_host(tmp_path):
    """Every address that its processes use is traced, in a network that has only loopback."""
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", tmp_path / "trace"]
    if not shutil.which("unshare") or subprocess.run([*alone, *trace, "true"], check=False).returncode:
        pytest.skip("needs strace, ip and a network namespace")
    environment = os.environ | {"no_proxy": "*", "NO_PROXY": "*"}
    assert subprocess.check_output([*alone, *trace, *script(echo)], text=True, env=environment) == "0000 0001 0002\n"
    used = re.findall(r'_port=htons\((\d+)\)[^"]*"([^"]+)"', (tmp_path / "trace").read_text())
    assert used
    assert {(port, address) for port, address in used if port == "53" or not is_loopback(address)} == set()


class Stalls(Echo):
    def collect(self, images):
        yield from super().collect(images[:1])
        time.sleep(600)


def stall():
    with closing(OnRay(Stalls(), ModelConfig(workers=1), Path.cwd())) as backend:
        for _ in backend.collect(images_of(2)):
            print("collecting", flush=True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_a_run_that_is_stopped_leaves_no_process(stop):
    with subprocess.Popen(script(stall), stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert run.stdout.readline() == "collecting\n"
        processes = ray_processes(run.pid)
        os.killpg(run.pid, stop)
    assert_ended(processes)


PLUGIN = """
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import ImageOps

from harness.core.calls import Reply
from harness.core.needs import Capture, Computed, Variant
from harness.models import Backend


def note(what):
    with Path(__file__).with_name("notes.txt").open("a") as file:
        print(what, os.getpid(), file=file)


@cache
def corner(image_width):
    return image_width // 2, 0


@dataclass(frozen=True)
class Peak(Capture):
    def logits(self, logprobs):
        note("capture")
        return logprobs.max(-1, keepdim=True).values


@dataclass(frozen=True)
class Width(Computed):
    per_image = True

    def compute(self, prompt, earlier):
        note("computed")
        return prompt.image().width


@dataclass(frozen=True, kw_only=True)
class Widened(Variant):
    after = (Width(),)

    def image(self, image, earlier):
        note("edit")
        return ImageOps.expand(image, corner(earlier[Width()]))


class Ruler(Backend):
    kind, device = "ruler", "cpu"

    def settings(self):
        return {}

    def generate(self, prompt, temperature, seed):
        note("backend")
        return Reply(f"{prompt.text} {prompt.image().width}")
"""


def test_a_plugins_evidence_and_backend_equal_those_of_one_process(tiny_model, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    plugin = import_file(tmp_path / "plugin.py")
    needs = (plugin.Peak(), plugin.Width(), plugin.Widened(model="ruler"))
    for index in range(3):
        sign(f"No {index}", (112 + 28 * index, 56)).save(tmp_path / f"{index}.png")
    prompts = [Prompt(Media.of(path.name, path), text) for path in sorted(tmp_path.glob("*.png")) for text in "ab"]

    def collect(workers):
        config, cache_dir = ModelConfig(model=str(tiny_model()), device="cpu", workers=workers), tmp_path / str(workers)
        with closing(Backends(find_backend(config, cache_dir), config, cache_dir, [tmp_path])) as backends:
            collector = Collector(backends, Store(cache_dir))
            assert collector.collect(dict.fromkeys(prompts, needs)) == {}
            return [[collector.read(prompt, need) for prompt in prompts] for need in needs]

    peaks, widths, replies = collect(2)
    notes = [line.split() for line in (tmp_path / "notes.txt").read_text().splitlines()]
    assert {what for what, _ in notes} == {"capture", "computed", "edit", "backend"}
    assert str(os.getpid()) not in {process for _, process in notes}
    assert [what for what, _ in notes].count("computed") == 3
    assert [reply.text for reply in replies[:3]] == ["a 224", "b 224", "a 280"]
    single_peaks, *others = collect(None)
    assert [widths, replies] == others
    assert np.concatenate(peaks) == pytest.approx(np.concatenate(single_peaks), abs=1e-5)


def test_outcomes_carry_back_no_image_and_no_earlier_value():
    media = Media.of("large.png", InMemory(bytes(100_000)))
    worker = Worker({})
    worker.backend = ShowsProxy()
    request = Request(Prompt(media, "?"), (GREEDY,), earlier={Samples(1): bytes(100_000)})
    pickled, _ = worker.collect([ImageRequests(media, [request])])
    assert len(pickled) < 1000


CLUSTER_HEAD = """
import contextlib, sys
from harness.evidence.cluster import Actors
with contextlib.closing(Actors()) as actors:
    with contextlib.redirect_stdout(sys.stderr):
        actors.start_local()
    print(sys.modules["ray"].get_runtime_context().gcs_address, flush=True)
    sys.stdout = sys.stderr
    sys.stdin.read()
"""


@pytest.fixture(scope="class")
def cluster():
    """Its address. The processes that join it stay on loopback too."""
    command = [sys.executable, "-c", CLUSTER_HEAD]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as head,
    ):
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        yield head.stdout.readline().strip()


def two_stages_on_own_connection(address, folder):
    ray.init(address)
    prompts = [image.requests[0].prompt for image in images_of(4)]
    with closing(Backends(WithSampler(Echo(), Echo()), TWO_WORKERS, Path(folder))) as backends:
        evidence = Collector(backends, Store(Path(folder)))
        evidence.collect(dict.fromkeys(prompts, (GREEDY, Samples(1))))
        assert not ray_processes()
    replies = [evidence.read(prompt, GREEDY) for prompt in prompts]
    samples = [evidence.read(prompt, Samples(1))[0] for prompt in prompts]
    assert [reply.text for reply in replies + samples] == ["0000", "0001", "0002", "0003"] * 2
    assert not {reply.tokens for reply in replies} & {sample.tokens for sample in samples}
    assert ray.is_initialized()


class TestOnARunningCluster:
    def test_the_callers_connection_is_used_and_each_stage_has_workers_of_its_own(self, cluster, tmp_path):
        subprocess.run(script(two_stages_on_own_connection, cluster, tmp_path), check=True)

    def test_it_is_joined_by_address(self, cluster, capfd):
        echo(cluster)
        assert capfd.readouterr().out == "0000 0001 0002\n"

    @pytest.mark.parametrize(
        ("backend", "workers", "said"),
        [
            (CannotLoad(), 1, "cannot load echo: no weights"),
            (DiesLoading(), 1, "died 3 times while it loaded the model"),
            (Echo(), 3, "2 CPUs on 1 machine.*too few for 3"),
        ],
        ids=["cannot load", "dies loading", "too many workers"],
    )
    def test_what_cannot_start_is_one_line(self, cluster, backend, workers, said, tmp_path):
        on_ray = OnRay(backend, ModelConfig(workers=workers, ray_address=cluster), tmp_path)
        with closing(on_ray), pytest.raises(HarnessError, match=said) as raised:
            list(on_ray.collect(images_of(4)))
        assert "\n" not in str(raised.value)


def test_a_cluster_that_does_not_answer_is_one_line(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(HarnessError, match=r"^cannot join Ray at 127\.0\.0\.1:[^\n]*$"):
            echo(f"127.0.0.1:{unanswered.getsockname()[1]}")
    assert not ray_processes()


def test_a_worker_refuses_another_checkpoint_or_version(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    backend = find_backend(ModelConfig(model=str(folder), device="cpu"), tmp_path)
    check_machine(backend, tmp_path, {"transformers": version("transformers")})
    with pytest.raises(HarnessError, match=r"transformers is .* there and 1\.0 here"):
        check_machine(backend, tmp_path, {"transformers": "1.0"})
    for change in (lambda: (folder / "chat_template.jinja").write_text("other"), lambda: shutil.rmtree(folder)):
        change()
        with pytest.raises(HarnessError, match="missing there or holds other files"):
            check_machine(backend, tmp_path, {})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ray_address": "auto", "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"model": "openai", "model_args": {"pretrained": "m", "base_url": "http://127.0.0.1:9/v1"}}, "on a server"),
    ],
)
def test_flags_that_workers_cannot_follow_are_refused(project, monkeypatch, changes, said):
    monkeypatch.setattr(ray_workers, "ActorsProcess", lambda: pytest.fail("refused too late"))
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
def test_every_request_ends_once_and_only_poison_fails(count, workers, poison, killed_at):
    """One worker is also killed by chance, and a late copy of each report arrives."""
    images, poison = images_of(count, questions=2), {f"{index}.png" for index in poison if index < count}
    outcomes, steps = [], iter(range(10**6))
    for shard in make_shards(images, workers, "auto"):
        fetched = True
        while fetched:
            fetched, failed = shard.fetch()
            outcomes += failed
            for place, request in enumerate(request for image in fetched for request in image.requests):
                if next(steps) == killed_at or request.prompt.media.name in poison:
                    break
                outcomes += shard.ack([(place, {}), (place, {})])
    assert Counter(id(each.request) for each in outcomes) == Counter(id(r) for image in images for r in image.requests)
    assert {outcome.request.prompt.media.name for outcome in outcomes if outcome.error} == poison


def test_requests_are_made_only_as_workers_come_to_them():
    images = iter(images_of(1000))
    assert len(next(make_shards(images, 2, "auto")).fetch()[0]) == 64
    assert len(list(images)) == 1000 - 128


def test_files_are_read_a_few_at_a_time_and_a_lost_one_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_workers, "FETCH_BYTES", 8)
    for name in "abcd":
        (tmp_path / name).write_text(name * 4)
    a, b, c, d = (Media.of(name, tmp_path / name) for name in "abcd")
    clips = [replace(a, video=True, until=1), replace(a, video=True, until=2), b, c, d]
    shard = Shard([ImageRequests(each, [Request(Prompt(each, "?"), (GREEDY,))]) for each in clips])
    first, _ = shard.fetch()
    assert [image.media.source for image in first] == [InMemory(b"aaaa"), InMemory(b"aaaa"), InMemory(b"bbbb")]
    shard.ack([(place, {}) for place in range(3)])
    (tmp_path / "c").unlink()
    second, failed = shard.fetch()
    assert [image.media.name for image in second] == ["d"]
    assert [outcome.error for outcome in failed] == ["c: No such file or directory"]
