"""Settings as shell commands: those that repeat results, and the flags that fit a gate again."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import yaml

from harness.core.result import Result
from harness.report.ranking import Ranking

Config = dict[str, Any]

_SWITCHES = ("cross", "per_field", "own_splits")
_SINGLE = (
    *("model", "sampler", "device", "output_path", "answers"),
    *("data_name", "limit", "folds", "group_by", "seed", "scorer", "date_order", "questions", "gemini_model"),
    *("method", "max_error", "blanks", "calibration_share"),
)
_TYPED_AS_JSON = ("until", "extra_body", "chat_template_kwargs")
_ORDER = ("tasks", "data_dir", "model", "model_args")
_MISREAD = re.compile(r",\s*([\w.-]+\s*=|$)|^ | $")
"""What `KEY=VALUE,…` would split or trim."""


class _NoFlagError(Exception):
    pass


def repeat(results: Iterable[Result]) -> list[str]:
    """Few commands that give all these results. Those with a method's other settings need one each."""
    runs: dict[str, list[Config]] = {}
    for result in results:
        if isinstance(tasks := result.config.get("tasks"), list):
            shared = _shared(result.config) | {"tasks": sorted(map(str, tasks))}
            own: dict[str, Any] = result.config | {
                "methods": [] if result.role == "bound" else result.config.get("methods", [])
            }
            runs.setdefault(json.dumps(shared, sort_keys=True), []).append(own)
    return [command(config) for configs in runs.values() for config in _joined(configs)]


def repeat_tables(rankings: Iterable[Ranking]) -> list[str]:
    return repeat(row.result for ranking in rankings for row in ranking.rows)


def command(config: Config) -> str:
    """With flags where they can say it, and otherwise with `--config`."""
    if (flags := as_flags(config)) is None:
        return f"printf %s {shlex.quote(_yaml(config))} | harness run --config /dev/stdin"
    return f"harness run {flags}"


def as_flags(config: Config) -> str | None:
    """Quoted for a shell. `None` if some setting has no flag that carries it unchanged."""
    keys = sorted(config, key=lambda key: _ORDER.index(key) if key in _ORDER else len(_ORDER))
    try:
        return " ".join(flag for key in keys if config[key] is not None for flag in _flags(key, config[key]))
    except _NoFlagError:
        return None


def _shared(config: Config) -> Config:
    return {key: value for key, value in config.items() if key not in ("methods", "method_args", "perturb")}


def _joined(configs: list[Config]) -> Iterator[Config]:
    variants: dict[str, dict[str, Config]] = {}
    for config in configs:
        for method in config["methods"]:
            arguments = config.get("method_args", {}).get(method, {})
            variants.setdefault(method, {})[json.dumps(arguments, sort_keys=True) if arguments else ""] = arguments
    perturb = sorted({name for config in configs for name in config.get("perturb", ())})
    columns = [[(method, own[key]) for key in sorted(own)] for method, own in sorted(variants.items())]
    for row in zip_longest(*columns or [[("always_answer", {})]]):  # every run gives the bounds
        methods = dict(each for each in row if each)
        changed = {method: arguments for method, arguments in methods.items() if arguments}
        own = {"perturb": perturb, "methods": list(methods), "method_args": changed}
        yield _shared(configs[0]) | {key: value for key, value in own.items() if value}


def _flags(key: str, value: Any) -> list[str]:
    if key in _SWITCHES:
        return [f"--{key}" if value is True else f"--{key} {shlex.quote(str(value))}"] if value else []
    return [f"--{key}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}" for text in _values(key, value)]


def _values(key: str, value: Any) -> list[str]:
    match key, value:
        case (("tasks" | "methods" | "perturb" | "gemini"), list()) if all(_is_name(name) for name in value):
            return [",".join(value) or "none"]
        case (("seeds" | "train_size"), list()):
            return [",".join(map(str, value))]
        case "include_path", list():
            return [*map(str, value)]
        case "data_dir", str() if not re.match(r"[\w.-]+=", value):
            return [value]
        case (("data_dir" | "model_args" | "gen_kwargs" | "confidences"), dict()):
            return _pairs({name: _setting(name, each) for name, each in value.items()})
        case (("max_error" | "field_types"), dict()):
            usual = [str(value["*"])] if "*" in value else []
            return usual + _pairs({name: str(each) for name, each in value.items() if name != "*"})
        case "method_args", dict():
            return _pairs({f"{method}.{name}": _parameter(own[name]) for method, own in value.items() for name in own})
        case _, (str() | int() | float()) if key in _SINGLE:
            return [str(value)]
    raise _NoFlagError


def _is_name(name: object) -> bool:
    return isinstance(name, str) and "," not in name and name == name.strip()


def _pairs(values: Mapping[str, str]) -> list[str]:
    if any(_MISREAD.search(text) or not re.fullmatch(r"[\w.-]+", name) for name, text in values.items()):
        raise _NoFlagError
    return [",".join(f"{name}={text}" for name, text in values.items())] if values else []


def _setting(name: str, value: Any) -> str:
    if name in _TYPED_AS_JSON and isinstance(value, list | dict) and value:
        return json.dumps(value)
    if name == "omit" and isinstance(value, list):
        return " ".join(map(str, value))
    if name == "until" or not isinstance(value, str | int | float):
        raise _NoFlagError
    return value if isinstance(value, str) else json.dumps(value)


def _parameter(value: Any) -> str:
    if isinstance(value, str) and (value.startswith(("[", "{")) or value == "null"):
        raise _NoFlagError
    return value if isinstance(value, str) else _yaml(value) if isinstance(value, list | dict) else json.dumps(value)


def _yaml(value: object) -> str:
    """Not JSON, whose `1e-05` YAML would read as text."""
    return yaml.safe_dump(value, default_flow_style=True, width=2**30).strip()
