"""Stop a build on a Python that cannot work. uv ignores the upper bound of `requires-python`."""

import platform

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CheckPython(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, object]) -> None:
        if (python := platform.python_version()) not in self.metadata.core.python_constraint:
            raise SystemExit(
                f"Vestige needs Python 3.14, and this is {python}. "
                "`uv venv --seed --python 3.14` makes an environment for it."
            )
