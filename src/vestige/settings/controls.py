from typing import Annotated, Literal

from pydantic import Field

from vestige.settings.base import Count, Settings


class ControlSettings(Settings):
    twin: bool = True
    treated_twin: bool | Literal["auto"] = "auto"
    decoys: Literal[0] | Annotated[Count, Field(ge=16, le=256)] = 16
