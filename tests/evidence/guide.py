"""The plugins that the guide shows, and a way to install them as a package."""

import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLES = {
    re.search(r' name = "(\w+)"', code)[1]: code for code in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
}
(PYPROJECT,) = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)


def install(folder, name, modules):
    """Returns the folder to put on the path."""
    (package := folder / "source" / name).mkdir(parents=True)
    for module, code in ({"__init__": ""} | modules).items():
        (package / f"{module}.py").write_text(code)
    (package.parent / "pyproject.toml").write_text(re.sub("shaky.tokens", name, PYPROJECT))
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package.parent], check=True)
    return folder / "site"
