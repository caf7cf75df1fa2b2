"""A served gate beside `apply`: its decisions, its throughput with several clients, and its memory over many uploads.

python -m benchmarks.gate_serve GATE IMAGES [--files 24] [--clients 8] [--requests 0]
"""

import argparse
import io
import json
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx2
import psutil
from PIL import Image

from harness import Gate

Rows = list[dict[str, Any]]


def applied(folder: Path, spare: Path, paths: list[Path]) -> tuple[Rows, float]:
    with closing(Gate.load(folder)) as gate:
        list(gate.apply(spare))
        start = time.perf_counter()
        return [*map(asdict, gate.apply(paths))], time.perf_counter() - start


def uploaded(address: str, contents: Iterable[bytes], clients: int) -> Rows:
    with httpx2.Client(trust_env=False, timeout=600) as client, ThreadPoolExecutor(clients) as pool:
        responses = pool.map(lambda content: client.post(f"{address}/decisions", content=content), contents)
        return [row for response in responses for row in response.raise_for_status().json()["decisions"]]


def distinct(path: Path, number: int) -> bytes:
    """So that no cache knows it."""
    image = Image.open(path).convert("RGB")
    image.putpixel((0, 0), tuple(number.to_bytes(3)))
    image.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path)
    parser.add_argument("images", type=Path)
    for name, default in {"--files": 24, "--clients": 8, "--requests": 0}.items():
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    spare, *every = sorted(path for path in args.images.iterdir() if path.suffix.lower() in (".jpg", ".png"))
    expected, apply_seconds = applied(args.gate, spare, paths := every[: args.files])
    command = [sys.executable, "-m", "harness", "gate", "serve", args.gate, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            uploaded(address := server.stdout.readline().strip(), [spare.read_bytes()], 1)
            start = time.perf_counter()
            found = uploaded(address, map(Path.read_bytes, paths), args.clients)
            figures = {"apply_seconds": apply_seconds, "serve_seconds": time.perf_counter() - start}
            figures |= {"share_of_throughput": apply_seconds / figures["serve_seconds"], "decisions": len(found)}
            for name in ("value", "accepted", "confidence"):
                figures[f"same_{name}"] = sum(a[name] == b[name] for a, b in zip(expected, found, strict=True))
            for done in range(0, args.requests, step := max(args.requests // 8, 1)):
                uploaded(address, (distinct(every[n % len(every)], n) for n in range(done, done + step)), args.clients)
                figures[f"megabytes_after_{done + step}"] = psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
