"""Every figure, as PNG and PDF, with its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from vestige.audits.audit import Audit
from vestige.audits.loading import Declared, load_audit
from vestige.own import OwnClass
from vestige.report import audit_figures, overview, post_figures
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
    loaded = {name: load_audit(each, own) for name, each in audits.items()}
    save(drawn(Tables.read(tables), settings, loaded), out)


def drawn(
    tables: Tables, settings: ReportSettings, audits: Mapping[str, Audit]
) -> dict[str, Figure | None]:
    use_style()
    return {
        "overview": overview.overview(tables),
        "overview-column": overview.overview(tables, columns=1),
        "training": overview.training(tables),
        "probes-round-0": post_figures.by_layer(tables, "base"),
        "probes-round-1": post_figures.by_layer(tables, "planted"),
        "confusion": post_figures.confusion(tables),
        "round-2-short": post_figures.round_two(tables, settings, short=True),
        "round-2-long": post_figures.round_two(tables, settings, short=False),
        "trace": audit_figures.trace(tables),
        "trace-map": audit_figures.trace_map(tables),
        "methods": audit_figures.methods(tables),
        "trace-against-usefulness": audit_figures.trace_against_usefulness(tables),
        "layers": audit_figures.layers_by_step(tables),
    } | {name: audit.figure(tables) for name, audit in audits.items()}
