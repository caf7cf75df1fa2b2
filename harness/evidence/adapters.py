"""Adapters are evidence too: trained once for a course, then read from the store."""

import shutil

from filelock import FileLock

from harness.core.tuning import Adapter, Course
from harness.evidence.collector import Collector


def adapter_for(course: Course, collector: Collector) -> Adapter:
    """A second run that wants the same adapter waits for the first."""
    store, key = collector.store, collector.keys.of_adapter(course)
    adapter: Adapter | None = store.get(key)
    if adapter:
        return adapter
    checkpoints = store.training_folder(key)
    with FileLock(checkpoints.with_suffix(".lock")):
        if not (adapter := store.get(key)):
            adapter = collector.backend.stage(course.need).fine_tune(course, checkpoints)
            store.put(key, adapter)
            shutil.rmtree(checkpoints)
    return adapter
