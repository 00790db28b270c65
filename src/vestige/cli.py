"""The `vestige` command."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from vestige.errors import VestigeError
from vestige.jobs.job import Goal
from vestige.planning.plan import JOB_ENVIRONMENT, Plan
from vestige.settings.loader import load

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Configs = Annotated[
    list[Path] | None, typer.Argument(help="Config files, merged over config/config.yaml.")
]


Elk = Annotated[bool, typer.Option("--elk", help="The SmartVault study, not the experiment.")]


@app.command()
def plan(
    configs: Configs = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="List every job that has to run.")] = False,
    elk: Elk = False,
) -> None:
    """Check a config, and show what would run and why, with GPU hours and disk."""
    planned, goal = Plan(load(configs or [])), _goal(elk)
    for key, reason in planned.to_run(goal).items() if jobs else ():
        print(f"{key}: {reason}")
    print(planned.describe(goal))


@app.command()
def run(configs: Configs = None, elk: Elk = False) -> None:
    """Run what has to run, one job after another, without Snakemake."""
    planned, goal = Plan(load(configs or [])), _goal(elk)
    print(planned.describe(goal), flush=True)
    if keys := list(planned.to_run(goal)):
        command = [sys.executable, str(planned.freeze()), *keys]
        if subprocess.run(command, env=os.environ | JOB_ENVIRONMENT, check=False).returncode:
            raise typer.Exit(1)
    if planned.tunes_first and not elk:
        run(configs)
    else:
        print(planned.conclusion(goal))


def _goal(elk: bool) -> Goal:
    return "elk" if elk else "experiment"


def main() -> None:
    try:
        app()
    except VestigeError as error:
        sys.exit(f"Error: {error}")
