"""Tasks: finding them, loading their examples, and splitting those. Importing this loads no dataset code."""

from harness.data.catalog import TaskEntry, find_selected, find_task, find_tasks
from harness.data.loading import TaskData, load_task
from harness.data.selection import Selection, Where
from harness.data.splits import assign_splits, split_of
from harness.data.task import Task

__all__ = [
    "Selection",
    "Task",
    "TaskData",
    "TaskEntry",
    "Where",
    "assign_splits",
    "find_selected",
    "find_task",
    "find_tasks",
    "load_task",
    "split_of",
]
