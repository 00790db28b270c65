"""Pages that need no other file. Their common frame is templates/layout.html."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, figures: Path, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("vestige.report"), autoescape=True, undefined=StrictUndefined
    )
    images = {f.stem: base64.b64encode(f.read_bytes()).decode() for f in figures.glob("*.png")}
    return environment.get_template(template).render(figures=images, **values)
