"""Pages that need no other file. Their common frame is templates/layout.html."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

PAGE_SCALE = 0.66  # the widest figures then fill the page


def render(template: str, figures: Path, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("vestige.report"), autoescape=True, undefined=StrictUndefined
    )
    images = {file.stem: _embedded(file.read_bytes()) for file in figures.glob("*.png")}
    return environment.get_template(template).render(figures=images, **values)


def _embedded(png: bytes) -> dict[str, Any]:
    """With a width by which text is equally large in all figures."""
    pixels = int.from_bytes(png[16:20])
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return {"source": source, "width": round(pixels * PAGE_SCALE)}
