"""Every figure, as PNG and PDF."""

from pathlib import Path

from vestige.report import audit_figures, post_figures
from vestige.report.drawing import save, use_style
from vestige.report.views import Tables
from vestige.settings.report import ReportSettings


def figures(settings: ReportSettings, tables: dict[str, Path], out: Path) -> None:
    data = Tables.read(tables)
    use_style()
    drawn = {
        "probes-round-0": post_figures.by_layer(data, "base"),
        "probes-round-1": post_figures.by_layer(data, "planted"),
        "confusion": post_figures.confusion(data),
        "round-2-short": post_figures.round_two(data, settings, short=True),
        "round-2-long": post_figures.round_two(data, settings, short=False),
        "trace": audit_figures.trace(data),
        "methods": audit_figures.methods(data),
        "trace-against-usefulness": audit_figures.trace_against_usefulness(data),
        "behaviour": audit_figures.behaviour(data),
        "layers": audit_figures.layers_by_step(data),
        "relearning": audit_figures.relearning(data),
        "steering": audit_figures.steering(data),
        "lens": audit_figures.lens(data),
    }
    save(drawn, out)
