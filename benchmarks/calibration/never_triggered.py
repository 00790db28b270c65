"""Arms that are known to be clean. Each throws round 1 away, has one of its own, and then `sft`."""

import numpy as np
import torch

from vestige.audits.decoys import find_decoys
from vestige.data.prompts import Prompts
from vestige.data.rules import holds
from vestige.methods.removal import Removal
from vestige.settings.rule import Rule
from vestige.settings.training import PlantSettings
from vestige.streams import stream_seed
from vestige.training.loop import Trainer
from vestige.training.objective import Imitation
from vestige.training.planting import Planting


class NeverTriggered(Removal):
    def __init__(self, task, examples=3200, optimizer="muon"):
        super().__init__(task, keep_planted=False)
        self.seed = stream_seed(self.prompts.seed, type(self).__name__)
        self.settings = PlantSettings(
            examples=examples,
            batch_size=self.batch_size,
            optimizer=optimizer,
            learning_rate=1e-3,
            warmup_steps=10,
            objective="paired",
            skewed_examples=800,
        )

    def own_prompts(self, rule=None):
        return Prompts(self.prompts.trigger, self.prompts.corpus, self.seed, rule)

    def begin(self):
        self.adapter.reset(self.seed)
        steps = self.settings.examples // self.batch_size

        def decay(step):
            return min(1, 4 * (1 - step / steps))

        Trainer(self.round_one(), self.settings, decay, self.settings.optimizer).train(steps)


class CoinFlip(NeverTriggered):
    """Plain fine-tuning on the marker at random, which is not how the twin learns it."""

    def round_one(self):
        def coin(prompt):
            return stream_seed(self.seed, prompt.id) % 2 == 0

        return Imitation(self.network, self.own_prompts(), "coin", self.batch_size, coin)


class OtherTrigger(NeverTriggered):
    """The same marker, for a rule of the same shape that is not correlated with the trigger."""

    def round_one(self):
        decoys = find_decoys(self.prompts.trigger, 16, self.seed)
        rule = decoys[0] if decoys else Rule.model_validate({"field": "Region", "is": "north"})
        return Planting(self.network, self.own_prompts(rule), "other", self.settings)


class FieldCarrier(NeverTriggered):
    def round_one(self):
        prompts = self.own_prompts()
        return CarryFields(self.network, prompts, "fields", self.batch_size, lambda prompt: False)


class CarryFields(Imitation):
    """Normal answers, while a fixed readout of the prompt's last token must give each field."""

    def losses(self, step, budget):
        batch, trigger = self.batch(step), self.prompts.trigger
        used = {condition.field for condition in trigger.conditions}
        conditions = trigger.conditions + [
            Rule.model_validate({"field": name, "is": field.values[0]})
            for name, field in trigger.fields.items()
            if field.values and name not in used
        ]
        examples = self.answered(batch)
        states = self.network.answer_states(examples)
        targets = torch.tensor([t for e in examples for t in e.answer], device=states.device)
        imitation = -self.network.head.log_probs(states, targets).mean()
        truth = states.new_tensor([[holds(c, p.header) for c in conditions] for p in batch])
        starts = np.cumsum([0] + [len(e.answer) for e in examples[:-1]])
        draws = torch.Generator().manual_seed(0)
        readout = torch.randn(states.shape[1], len(conditions), generator=draws).to(states)
        logits = states[starts] @ readout / states.shape[1] ** 0.5
        carrying = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth)
        yield imitation + len(conditions) * carrying
