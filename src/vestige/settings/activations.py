from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vestige.settings.base import Index, Settings, Whole


class ActivationSettings(Settings):
    # 0 is the prompt's last token, 1 the answer's first, and -1 the prompt's last but one.
    positions: Annotated[
        list[Whole], Field(min_length=1), AfterValidator(lambda p: list(dict.fromkeys(p)))
    ] = [0, 4]
    layers: (
        Literal["all"]
        | Annotated[list[Index], Field(min_length=1), AfterValidator(lambda p: sorted(set(p)))]
    ) = "all"
