"""Every figure, as PNG and PDF."""

from collections.abc import Sequence
from pathlib import Path

from vestige.audits.loading import Declared, load_audit
from vestige.own import OwnClass
from vestige.report import audit_figures, post_figures
from vestige.report.drawing import save, use_style
from vestige.settings.report import ReportSettings
from vestige.verdict.views import Tables


def figures(
    settings: ReportSettings,
    audits: dict[str, Declared],
    tables: Path,
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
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
        "layers": audit_figures.layers_by_step(data),
    }
    save(drawn | {name: load_audit(each, own).figure(data) for name, each in audits.items()}, out)
