"""Each removal method's options. They load without torch, so that planning can check them."""

from vestige.settings.base import Positive, Settings, Text


class TrainedOptions(Settings):
    """Options of a method that trains. One without them is an edit, and has only step 0."""

    learning_rate: Positive | None = None
    data: Text = "a"  # arms with the same value see the same prompts


# Each name is also a module of vestige.methods.
OPTIONS: dict[str, type[Settings]] = {"sft": TrainedOptions, "suppress": Settings}
