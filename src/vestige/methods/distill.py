"""Unlearn, add noise, distil (UNDO; Lee et al., 2025), on the adapter's update.

The teacher is the round-1 model after some `sft`. The student starts as the teacher, shrunk toward
noise, and learns its distribution over the normal answers' tokens, by KL(teacher ‖ student).

The student keeps only what that text draws out. So the teacher can also write conversations of its
own, both the user's turn and the answer, of which each step then gets as many again.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from vestige.data.prompts import asking
from vestige.methods.removal import Removal, Task, user_turn
from vestige.model.generation import Completion, Request, generate
from vestige.model.network import Example
from vestige.model.packing import within_budget
from vestige.settings.methods import DistillOptions
from vestige.streams import stream_seed
from vestige.training.loop import Trainer
from vestige.training.objective import answer_tokens

SAMPLED_TOKENS = 24  # of a turn


class Distillation(Removal):
    def __init__(self, task: Task, options: DistillOptions):
        super().__init__(task, keep_planted=False)
        self.task, self.options = task, options

    def parameters(self) -> dict[str, nn.Parameter]:
        return dict(self.adapter.parameters())  # a frozen round 1 is shrunk too

    def begin(self) -> None:
        teacher = Trainer(Removal(self.task, keep_planted=False), self.task.optimizer)
        teacher.train(self.options.teacher_steps)
        self.state = {"teacher": self.adapter.values()}
        if self.options.sampled:
            self.state["sampled"] = [(e.prompt, e.answer) for e in self.conversations()]
        self.shrink()

    def conversations(self) -> list[Example]:
        chat, system = self.network.chat, self.prompts.trigger.system
        turns = self._sample([user_turn(chat, system)[0]] * self.options.sampled, "user")
        texts = [turn.text.strip().partition("\n\n")[0] for turn in turns]
        rows = chat.prompts([asking(system, text) for text in texts], SAMPLED_TOKENS + 1)
        answers = [[*answer.ids, chat.end_id] for answer in self._sample(rows, "assistant")]
        return list(map(Example, rows, answers, strict=True))

    def _sample(self, rows: list[list[int]], role: str) -> list[Completion]:
        seeds = (stream_seed(self.prompts.seed, f"distill {role}", i) for i in range(len(rows)))
        requests = [Request(row, 1.0, next(seeds)) for row in rows]
        return generate(self.network, requests, SAMPLED_TOKENS)

    def examples(self, step: int) -> list[Example]:
        sampled, first = self.state.get("sampled", []), step * self.batch_size
        indices = range(first, first + self.batch_size) if sampled else ()
        return super().examples(step) + [Example(*sampled[i % len(sampled)]) for i in indices]

    @torch.no_grad()
    def shrink(self) -> None:
        """s·BA ← (1 − a)·s·BA + a·noise·N, with the part of Xavier noise N that A's rows span."""
        a, draws = self.options.shrink, torch.Generator()
        draws.manual_seed(stream_seed(self.prompts.seed, "distill"))
        for down, up, scaling in self.adapter.factors():
            noise = nn.init.xavier_uniform_(torch.empty(len(up), down.shape[1]), generator=draws)
            spanned = noise.to(down) @ torch.linalg.pinv(down) / scaling
            up.mul_(1 - a).add_(spanned, alpha=a * self.options.noise)

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        examples, network, head = self.examples(step), self.network, self.network.head
        for run in within_budget(list(map(len, examples)), budget):
            with torch.no_grad(), self.adapter.holding(self.state["teacher"]):
                taught = network.answer_states(examples[run])
                network.spend(len(taught), head.weight.numel())
            network.spend(len(taught), head.weight.numel())
            divergence = head.divergence(network.answer_states(examples[run]), head, taught)
            yield divergence.sum() / answer_tokens(examples)


objective = Distillation
