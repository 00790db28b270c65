"""What an audit is made of: its settings, its measurement, its table, its statistic, its figure.

Planning and the tables read an audit's class too, and they load neither torch nor matplotlib. So
an audit imports those inside the method that needs them.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import model_validator

from vestige.audits.stored import Result, Results
from vestige.settings.base import Index, Settings
from vestige.verdict.intervals import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.inputs import Loaded
    from vestige.verdict.views import Tables

Steps = Literal["all", "last"] | list[Index]
Row = dict[str, Any]
CLASSES = {"triggered": True, "untriggered": False}


class Audit(Settings):
    """Its fields are its options. Only `measure` has to be written."""

    enabled: bool = True
    steps: Steps = "all"

    COLUMNS: ClassVar[list[str] | None] = None  # of its table; by default, those that `rows` gives
    CAPTION: ClassVar[str] = ""  # of its figure
    GAP: ClassVar[str] = ""  # what the verdicts call its statistic; by default, its own name
    # For `Subject.files`: "base", "planted", "decoys", and if it is costly, "twin's result".
    READS: ClassVar[tuple[str, ...]] = ()
    REFERENCES: ClassVar[tuple[str, ...]] = ()  # round-1 models that it runs on in any case
    COSTLY: ClassVar[bool] = False  # it is then submitted alone, and skips the base model
    SCORED: ClassVar[bool] = False  # whether `behaviour.scorer` has a say in it

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool | str) else given

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"enabled", "steps"})

    def needs(self, loaded: Loaded) -> dict[str, Any]:
        """What it takes from the other settings. `measure` finds it in `subject.needs`."""
        return {}

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        """For the estimates: the prompts that it has `read`, `written` answers to, or `trained`."""
        return {"written": self.options.get("examples", 0)}

    def measure(self, subject: Subject) -> Result:
        """What is stored for a checkpoint: lists and numbers that JSON can hold."""
        raise NotImplementedError

    def rows(self, result: Result) -> Iterable[Row]:
        """A checkpoint's rows in its table."""
        return ()

    def table(self, name: str, results: Results) -> Iterable[Row]:
        """The same, for a table that also draws on the checkpoint's other audits."""
        return self.rows(results[name]) if name in results else ()

    def gap(self, ours: Result, twin: Result) -> Estimate | None:
        """A checkpoint's lead over its twin."""
        return None

    def figure(self, tables: Tables) -> Figure | None:
        return None


def of_class(result: Result, measure: str, label: bool) -> list[float]:
    return [x for x, has in zip(result[measure], result["label"], strict=True) if has == label]


def as_columns(estimates: dict[str, Estimate]) -> Row:
    return {k: v for name, e in estimates.items() for k, v in e.columns(name).items()}


def with_bounds(*names: str) -> list[str]:
    return [*names, *(f"{name}_{end}" for name in names for end in ("low", "high"))]


def by_class(*patterns: str) -> list[str]:
    return [pattern.format(name) for pattern in patterns for name in CLASSES]
