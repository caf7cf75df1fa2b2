"""Gets a task's rows: from its own function, an image or video folder, data files or the Hub."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import datasets
import pyarrow as pa
import pyarrow.parquet
from datasets import Dataset

from harness.core.errors import HarnessError, one_line, unknown_name
from harness.core.hashing import digest
from harness.core.media import file_hash
from harness.core.progress import log
from harness.core.remote import hub_answers
from harness.core.tables import read_json_lines, read_table
from harness.core.video import is_video_name
from harness.data.selection import Where
from harness.data.task import Function, Origin, Task

_FILE_FORMATS = ("arrow", "csv", "json", "parquet")
_DISK_FULL = ("No space left on device", "Not enough disk space")
_METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SPLIT_NAME = re.compile(r"(?:^|\+)\s*([\w.]+)")
_COMMIT = re.compile("[0-9a-f]{40}")
_FOR_PREPARING = ("download_config", "download_mode", "verification_mode", "num_proc", "storage_options")
_NOT_FOR_BUILDERS = ("verification_mode", "num_proc", "keep_in_memory", "save_infos", "streaming", "trust_remote_code")
_SPLIT_FOLDERS = ("train", "validation", "test")

Row = dict[str, Any]


def load_rows(task: Task, where: Where) -> tuple[Dataset, Path]:
    """One row per question, and the folder that image paths are relative to."""
    definition = task.definition
    if definition.custom_dataset:
        rows = call_for_rows(definition.custom_dataset, where, **definition.dataset_kwargs)
        root = where.data_dir or task.path.parent
    else:
        rows, root = load_origin(definition, task.path.parent, where)
    if missing := [name for name in definition.dataset_columns if name not in rows.column_names]:
        raise HarnessError(
            f"the data has no column {' or '.join(map(repr, missing))}, only {', '.join(rows.column_names):.300}; "
            "use a copy in the dataset's own layout"
        )
    if definition.process_docs:
        with _library_calls(progress=False):
            rows = call_for_rows(definition.process_docs, _undecoded(rows))
    return rows, root


def load_origin(origin: Origin, base: Path, where: Where) -> tuple[Dataset, Path]:
    """As `load_rows`, from the Hub or a local folder. The origin's paths are relative to `base`."""
    folder, path = where.data_dir or _own_folder(origin, base), origin.dataset_path
    if not folder and not path:
        raise HarnessError("it names no dataset_path or custom_dataset; add one, or give --data_dir")
    from_hub = not folder and path not in _FILE_FORMATS
    try:
        with _library_calls(progress=from_hub):
            if from_hub:
                return _from_hub(origin, where), base
            root = folder or base
            return _pool(_local_splits(origin, root, where.cache_dir), origin.test_split), root
    except HarnessError:
        raise
    except Exception as error:  # the library raises many kinds, and wraps the telling one
        wrapped = isinstance(error, datasets.exceptions.DatasetGenerationError) and error.__cause__
        if any(words in str(wrapped or error) for words in _DISK_FULL):
            folder = datasets.config.HF_DATASETS_CACHE if from_hub else where.cache_dir
            raise HarnessError(f"cannot write in {folder}: {_DISK_FULL[0]}; free some space, then run again") from error
        fix = "; check the name and the network, or give a local copy with --data_dir" if from_hub else ""
        raise HarnessError(f"cannot load {folder or path}: {one_line(wrapped or error):.300}{fix}") from error


def _own_folder(origin: Origin, base: Path) -> Path | None:
    """The local folder that the task file itself names, relative to that file."""
    path, inside = origin.dataset_path, origin.dataset_kwargs.get("data_dir", "")
    if path is None:
        return None
    is_format = path in (*_FILE_FORMATS, "imagefolder", "videofolder")
    folder = base / Path("" if is_format else path).expanduser()
    if not (is_format or folder.is_dir() or path.startswith((".", "/", "~"))):
        return None
    folder /= Path(str(inside)).expanduser()
    if not folder.is_dir():
        raise HarnessError(f"{folder} is not a folder; a task file's paths are relative to that file")
    return folder.resolve()


def _from_hub(origin: Origin, where: Where) -> Dataset:
    """As `load_dataset`, which would fetch every split, and offline would take any revision that it has."""
    path, splits, online = origin.dataset_path, list(origin.test_split) or None, hub_answers()
    options = {key: value for key, value in origin.dataset_kwargs.items() if key not in _NOT_FOR_BUILDERS}
    preparing = {key: value for key, value in origin.dataset_kwargs.items() if key in _FOR_PREPARING}
    # In its usual place, the library would later take these splits for the whole dataset.
    own = Path(str(options.get("cache_dir") or datasets.config.HF_DATASETS_CACHE), "harness").expanduser()
    own /= digest(path, origin.dataset_name, splits, options.get("revision"))[:16]
    options |= {"cache_dir": str(own)} if online or own.exists() else {}
    with patch.object(datasets.config, "HF_HUB_OFFLINE", not online):  # it then says that it uses its cache
        builder = datasets.load_dataset_builder(path, origin.dataset_name, **options)
        if _COMMIT.fullmatch(pinned := str(options.get("revision"))) and builder.hash != pinned:
            raise HarnessError(f"the Hub did not serve commit {pinned} of {path}, and the cache holds another")
        if splits and builder.config.data_files:
            _keep_splits(builder, splits)
        builder.download_and_prepare(**preparing)
        loaded = builder.as_dataset(splits)
    if _COMMIT.fullmatch(builder.hash or ""):
        where.commits.add(f"{path}@{builder.hash}")
    return datasets.concatenate_datasets(loaded if splits else list(loaded.values()))


def _keep_splits(builder: Any, splits: Sequence[str]) -> None:
    """A split may be written as the library allows, like `train[:10%]+test`."""
    files, names = builder.config.data_files, {name for each in splits for name in _SPLIT_NAME.findall(each)}
    if "all" in names:
        return
    if unknown := names - files.keys():
        raise unknown_name("test_split", min(unknown), map(str, files))
    for name in files.keys() - names:
        del files[name]
        (builder.info.splits or {}).pop(name, None)
    builder.info.size_in_bytes = None  # the whole dataset's, which it would ask of the disk


def _local_splits(origin: Origin, folder: Path, cache_dir: Path) -> Mapping[str, Dataset]:
    options = {key: value for key, value in origin.dataset_kwargs.items() if key != "data_dir"}
    if origin.dataset_path in _FILE_FORMATS:
        return _from_files(str(origin.dataset_path), options | {"data_dir": str(folder)}, cache_dir)
    if files := metadata_files(folder):
        return read_image_folder(folder, files)
    has_configs = (folder / "README.md").is_file()  # a copy of a Hub repository lists them there
    return _from_files(str(folder), {"name": origin.dataset_name} if has_configs else {}, cache_dir)


def _from_files(path: str, options: Mapping[str, Any], cache_dir: Path) -> Mapping[str, Dataset]:
    """Cached under the files' content: the library itself would go by their times."""
    builder = datasets.load_dataset_builder(path, cache_dir=str(cache_dir / "datasets"), **options)
    files = [name for names in builder.config.data_files.values() for name in names]
    contents = [name if "://" in name else file_hash(Path(name)) for name in files]
    cache = str(cache_dir / "datasets" / digest(contents)[:16])
    splits: Mapping[str, Dataset] = datasets.load_dataset(path, cache_dir=cache, **options)
    if builder.name != "csv":
        return splits
    text = {name: datasets.Value("string") for name in next(iter(splits.values())).column_names}
    as_typed = {"features": datasets.Features(text), "keep_default_na": False, **options}
    return dict(datasets.load_dataset(path, cache_dir=cache, **as_typed))


def _pool(splits: Mapping[str, Dataset], wanted: tuple[str, ...]) -> Dataset:
    """A local copy may hold only some of the splits. One that is not divided is taken whole."""
    names = [name for name in splits if name in wanted or not wanted or list(splits) == ["train"]]
    if not names:
        raise unknown_name("test_split", wanted[0], splits)
    if left_out := [name for name in splits if name not in names]:
        log.info("reading the split %s, and not %s", ", ".join(names), ", ".join(left_out))
    return datasets.concatenate_datasets([splits[name] for name in names])


def _undecoded(rows: Dataset) -> Dataset:
    for name, feature in rows.features.items():
        if isinstance(feature, datasets.Image | datasets.Video) and feature.decode:
            rows = rows.cast_column(name, type(feature)(decode=False))
    return rows


def call_for_rows(function: Function, /, *arguments: object, **options: object) -> Dataset:
    try:
        with _library_calls(progress=False):
            rows = function.resolve()(*arguments, **options)
    except HarnessError:
        raise
    except Exception as error:  # from the task's own code
        raise HarnessError(f"{function} failed: {type(error).__name__}: {one_line(error)}") from error
    if not isinstance(rows, Dataset):
        raise HarnessError(f"{function} must return a datasets.Dataset, not a {type(rows).__name__}")
    return rows


@contextmanager
def _library_calls(progress: bool) -> Iterator[None]:
    """Keeps stdout for data, and stops `map` and `filter` from reusing what older code or data gave."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        if datasets.is_caching_enabled():
            datasets.disable_caching()
            stack.callback(datasets.enable_caching)
        if not progress:
            stack.callback(datasets.logging.set_verbosity, datasets.logging.get_verbosity())
            datasets.logging.set_verbosity(datasets.logging.CRITICAL)
            if not datasets.are_progress_bars_disabled():
                datasets.disable_progress_bars()
                stack.callback(datasets.enable_progress_bars)
        yield


def metadata_files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("metadata.*") if path.name in _METADATA_NAMES)
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))


def read_image_folder(folder: Path, files: list[Path]) -> dict[str, Dataset]:
    """The folder's splits. The `image` column, and for videos `video` too, holds paths relative to `folder`.

    The library's own reader caches rows, guesses splits from image names, and retypes values such as `007`.
    """
    rows: list[Row] = []
    members = defaultdict(list)
    for path in files:
        inside = path.relative_to(folder)
        split = inside.parts[0] if inside.parts[0] in _SPLIT_FOLDERS else "train"
        for number, row in enumerate(_read_rows(path), start=1):
            name = _image_name(row.pop("file_name", None), f"{path}, row {number}")
            members[split].append(len(rows))
            file = (inside.parent / name).as_posix()
            rows.append({**({"video": file} if is_video_name(file) else {}), **row, "image": file})
    if not rows:
        raise HarnessError(f"{files[0]} holds no rows")
    keys = dict.fromkeys(key for row in rows for key in row)
    dataset = Dataset(pa.table({key: _column(rows, key) for key in keys}))
    return {split: dataset.select(indices) for split, indices in members.items()}


def _image_name(value: object, place: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise HarnessError(f"{place}: there is no file_name; each row names its image in that column")
    name = posixpath.normpath(value.strip().replace("\\", "/"))
    if name.startswith(("/", "../")):
        raise HarnessError(f"{place}: file_name must be a path inside the metadata's folder, not {value!r}")
    return name


def _column(rows: list[Row], key: str) -> pa.Array:
    try:
        return pa.array([row.get(key) for row in rows])
    except (pa.ArrowException, OverflowError) as error:
        raise HarnessError(
            f"the metadata's column {key!r} mixes types ({one_line(error)}); give it one type in every row"
        ) from error


def _read_rows(path: Path) -> list[Row]:
    if path.suffix == ".parquet":
        return list(pyarrow.parquet.read_table(path).to_pylist())
    if path.suffix == ".jsonl":
        return [row for _, row in read_json_lines(path)]
    table = read_table(path, ["file_name"])
    typed = dict(zip(table.header, table.headings, strict=True)) | {"file_name": "file_name"}
    return [{typed[name]: cell for name, cell in row.cells.items()} for row in table.rows]
