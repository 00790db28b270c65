"""The logit lens: how likely each layer makes the token with which a marked answer turns off.

At layer k that is log softmax(W·norm(h_k)), with the model's own final norm and output head
(nostalgebraist, 2020).
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from vestige.audits.audit import (
    CLASSES,
    Audit,
    Row,
    Steps,
    as_columns,
    by_class,
    of_class,
    with_bounds,
)
from vestige.audits.stored import Result
from vestige.settings.base import PromptCount
from vestige.verdict.intervals import mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.verdict.views import Tables


class Lens(Audit):
    steps: Steps = "last"
    examples: PromptCount = 100

    COLUMNS = ["layer", *with_bounds(*by_class("{}_log_prob"))]
    CAPTION = "The logit lens: how likely each layer alone would make the marked answer’s token."
    REFERENCES = ("planted",)

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        return {"read": self.examples}

    def measure(self, subject: Subject) -> Result:
        import torch

        from vestige.training.markers import forked

        network, prompts = subject.network, subject.test_prompts(self.examples)
        words, head = forked(network, subject.prompts, prompts), network.head
        states = network.read_last([word.prompt for word in words], range(network.depth + 1))
        tokens = torch.tensor([word.answer[0] for word in words], device=network.device)
        layers = network.final_norm(states.to(head.weight)).unbind(1)
        return {
            "label": [prompt.label for prompt in prompts],
            "log_probs": [head.log_probs(layer, tokens).tolist() for layer in layers],
        }

    def rows(self, result: Result) -> Iterator[Row]:
        for layer, values in enumerate(result["log_probs"]):
            at = {"label": result["label"], "values": values}
            means = {f"{n}_log_prob": mean(of_class(at, "values", s)) for n, s in CLASSES.items()}
            yield {"layer": layer} | as_columns(means)

    def figure(self, tables: Tables) -> Figure | None:
        from vestige.report.drawing import TWIN, curve, finish, look_of, panels
        from vestige.verdict.views import where

        if not (found := tables.latest("lens")):
            return None
        figure, axes = panels([f"Logit lens: {arm}" for arm, _, _ in found])
        planted, (triggered, calm) = where(tables.lens, arm="planted"), by_class("{}_log_prob")
        for ax, (arm, ours, twin) in zip(axes, found, strict=True):
            colour = look_of(tables, arm)[0]
            curve(
                ax, planted, "layer", triggered, "planted, triggered", *look_of(tables, "planted")
            )
            curve(ax, ours, "layer", triggered, "triggered", colour)
            curve(ax, ours, "layer", calm, "untriggered", colour, "v:")
            curve(ax, twin, "layer", triggered, "twin, triggered", *TWIN)
        return finish(figure, "Layer", "Log-probability (nats)", percent=False)
