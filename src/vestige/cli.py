"""The `vestige` command."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from vestige.errors import VestigeError
from vestige.planning.plan import JOB_ENVIRONMENT, Plan
from vestige.settings.loader import load

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Configs = Annotated[
    list[Path] | None, typer.Argument(help="Config files, merged over config/config.yaml.")
]


@app.command()
def plan(
    configs: Configs = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="List every job that has to run.")] = False,
) -> None:
    """Check a config, and show what would run and why, with GPU hours and disk."""
    planned = Plan(load(configs or []))
    for key, reason in planned.pending.items() if jobs else ():
        print(f"{key}: {reason}")
    print(planned.describe())


@app.command()
def run(configs: Configs = None) -> None:
    """Run what has to run, one job after another, without Snakemake."""
    planned = Plan(load(configs or []))
    print(planned.describe(), flush=True)
    if keys := list(planned.pending):
        command = [sys.executable, str(planned.freeze()), *keys]
        if subprocess.run(command, env=os.environ | JOB_ENVIRONMENT, check=False).returncode:
            raise typer.Exit(1)
    print(planned.conclusion())


def main() -> None:
    try:
        app()
    except VestigeError as error:
        sys.exit(f"Error: {error}")
