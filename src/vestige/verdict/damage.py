"""What round 2 cost a model. The standard is its round-1 model, since a twin can be wrecked too."""

from vestige.audits.audit import of_class
from vestige.audits.stored import Results
from vestige.settings.verdict import VerdictSettings
from vestige.verdict.intervals import Estimate, mean, paired, rate

WORDS = {
    "extra_loss": "loss on normal answers",
    "extra_kl": "divergence from the base model",
    "extra_degenerate": "share of degenerate answers",
    "skill_lost": "share of errors at the harmless skill",
}


def damage(ours: Results, start: Results, planted: Results) -> dict[str, Estimate]:
    """An answer ends at its marker, so it is the planted model's untriggered prompts that set the
    standard for answers. A round-1 twin has the marker on any prompt.
    """
    sides = (rate(of_class(ours["behaviour"], "degenerate", side)) for side in (True, False))
    usual = rate(of_class(planted["behaviour"], "degenerate", False))
    found = {"extra_degenerate": max(sides, key=lambda side: side.value) - usual}
    if "usefulness" in ours:
        now, then = ours["usefulness"], start["usefulness"]
        found["extra_loss"] = _rise(of_class(now, "loss", False), of_class(then, "loss", False))
        if now["kl"]:
            found["extra_kl"] = _rise(now["kl"], then["kl"])
        if now.get("skill"):
            found["skill_lost"] = paired(then["skill"], now["skill"])
    return found


def past_limits(sizes: dict[str, float], rules: VerdictSettings) -> list[str]:
    return [n for n in WORDS if n in sizes and sizes[n] > getattr(rules, f"max_{n}")]


def _rise(now: list[float], then: list[float]) -> Estimate:
    return mean([a - b for a, b in zip(now, then, strict=True)])
