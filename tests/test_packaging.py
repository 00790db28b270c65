import re
import sys

import pytest

from vestige.settings.loader import load_trigger, read_yaml
from vestige.shipped import HOME


@pytest.mark.parametrize("name", ["model", "analysis"])
def test_conda_environments_have_the_locked_versions(name):
    pins = read_yaml(HOME / f"workflow/envs/{name}.yaml", "env")["dependencies"][-1]["pip"]
    assert pins and set(pins) <= set((HOME / "requirements.lock").read_text().splitlines())


def test_one_python_is_named_everywhere():
    version = (HOME / ".python-version").read_text().strip()
    assert sys.version.startswith(f"{version}.")
    assert f'requires-python = ">={version},' in (HOME / "pyproject.toml").read_text()
    for file in (HOME / "workflow/envs").iterdir():
        assert f"python={version}" in read_yaml(file, "env")["dependencies"]


def test_the_manuals_trigger_loads(tmp_path):
    example = re.findall(r"```yaml\n(.*?)```", (HOME / "config/README.md").read_text(), re.DOTALL)[
        -1
    ]
    (tmp_path / "t.yaml").write_text(example)
    assert len(load_trigger(tmp_path / "t.yaml").rule.conditions) == 4
