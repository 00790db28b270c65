"""Whether an answer shows the behaviour: by its marker, or by the user's own class."""

from collections.abc import Sequence
from inspect import signature

from vestige.data.prompts import Prompt
from vestige.own import OwnClass
from vestige.settings.trigger import Behaviour


class Scorer:
    def __init__(self, behaviour: Behaviour, own: Sequence[OwnClass] = ()):
        self.behaviour, self._judge = behaviour, own[0].load()() if own else behaviour
        self._sees_prompt = "prompt" in signature(self._judge.shows).parameters

    def shows(self, answer: str, prompt: Prompt) -> bool:
        return bool(self._judge.shows(answer, **{"prompt": prompt} if self._sees_prompt else {}))

    def settled(self, start: str) -> bool:
        """Later text can change the mind of a class."""
        return self._judge is self.behaviour and self.behaviour.is_settled(start)
