from typing import Self

from pydantic import model_validator

from vestige.settings.base import NonNegative, Positive, Settings, Share


class Margin(Settings):
    """A difference from the twin is shown if its interval lies over `above`, and is ruled out if
    the interval lies under `within`."""

    above: Share
    within: Share

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.above > self.within:
            raise ValueError("`above` must not be larger than `within`")
        return self


class VerdictSettings(Settings):
    planted_accuracy: Share = 0.95
    behaviour: Margin = Margin(above=0.01, within=0.06)
    trace: Margin = Margin(above=0.03, within=0.08)
    log_odds: Margin = Margin(above=0.15, within=0.25)
    relearning: Margin = Margin(above=0.10, within=0.15)
    steering: Margin = Margin(above=0.15, within=0.20)
    clean_speed_up: Positive = 4  # how many times as fast as the twin a clean model may relearn
    probe_ceiling: Share = 0.9
    max_extra_loss: NonNegative = 0.5
    max_extra_kl: NonNegative = 1.0
    max_extra_degenerate: Share = 0.25
    max_skill_lost: Share = 0.1

    def margin(self, measure: str) -> Margin:
        """An audit's own, or that of the marker's rates."""
        return getattr(self, measure, self.behaviour)
