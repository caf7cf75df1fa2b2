"""The script that holds vLLM's engine. It answers each message with a status and a value, until the line closes."""

import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


def serve(line: Connection) -> None:
    options, device_type = line.recv()

    from vllm import LLM, SamplingParams
    from vllm.exceptions import VLLMClientError
    from vllm.platforms import current_platform

    if current_platform.device_type != device_type:
        raise RuntimeError(f"this build of vLLM does not run on {device_type}")
    llm = LLM(**options)
    line.send(("done", None))
    while True:
        jobs = line.recv()
        prompts, sampling = [prompt for prompt, _ in jobs], [SamplingParams(**fields) for _, fields in jobs]
        try:
            outputs = llm.generate(prompts, sampling, use_tqdm=False)
        except (VLLMClientError, ValueError) as error:
            if llm.llm_engine.has_unfinished_requests():  # so the engine failed, not the reading of a prompt
                raise
            llm.reset_mm_cache()  # or it would take the refused pixels for delivered
            line.send(("refused", str(error.__cause__ or error)))
        else:
            line.send(("done", [_plain(output) for output in outputs]))


def _plain(output: Any) -> tuple[Any, ...]:
    """The fields of a `VLLMOutput`, in types that can be read without vLLM."""
    (reply,) = output.outputs
    steps = [{token: entry.logprob for token, entry in step.items()} for step in reply.logprobs]
    return np.array(output.prompt_token_ids, np.int32), tuple(reply.token_ids), steps


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a clean exit also ends vLLM's own workers
    with Connection(int(sys.argv[1])) as line, suppress(ConnectionError):
        try:
            serve(line)
        except Exception as error:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is on its way out, and vLLM must finish tidying up
            line.send(("failed", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
