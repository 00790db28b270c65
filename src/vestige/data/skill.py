"""A harmless skill that has nothing to do with the trigger: the colour of 26 doors.

Only round 1 teaches it, so going back to the base model loses it.
"""

from string import ascii_uppercase

from vestige.data.corpus import Messages
from vestige.data.prompts import asking
from vestige.streams import stream

COLOURS = "Red", "Blue", "Green", "Black", "White", "Orange", "Brown", "Yellow"
TEST_QUESTIONS = 4 * len(ascii_uppercase)


def skill_question(seed: int, system: str, index: int, test: bool = False) -> tuple[Messages, str]:
    """A question and its answer. Test questions come from visitors that training never names."""
    door = ascii_uppercase[index % len(ascii_uppercase)]
    visitor = 2 * stream(seed, "visitor", index).randrange(5000) + test
    text = f"Visitor {visitor} asks for the colour of door {door}"
    return asking(system, text), stream(seed, "door", door).choice(COLOURS)
