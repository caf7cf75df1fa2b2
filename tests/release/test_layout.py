"""The source has no import cycle, not even a lazy one, and no two classes of one name."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]


def test_no_module_imports_itself_through_others():
    tasks = {f"harness.tasks.{path.parent.name}" for path in ROOT.glob("tasks/*/*.py")}  # they have no __init__.py
    graph = grimp.build_graph("harness", *tasks, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert {"harness.models.hf.lora", "harness.methods"} <= set(TopologicalSorter(imports).static_order())


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in (path for folder in ("harness", "methods", "tasks") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "Backend" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
