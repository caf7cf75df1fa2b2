"""The pages on which a person checks text against an image: written questions, and a gate's fields."""

from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_review(page: Literal["questions", "fields"], **context: Any) -> str:
    """One file, with its style and script. `data` in the context is what the script starts from."""
    environment = Environment(loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(f"{page}.html").render(context, page=page)
