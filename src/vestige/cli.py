"""The `vestige` command. Each subcommand imports only what it needs, so that it starts quickly."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from vestige.errors import VestigeError
from vestige.jobs.job import Goal
from vestige.planning.inputs import load
from vestige.planning.plan import JOB_ENVIRONMENT, Plan

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Configs = Annotated[
    list[Path] | None, typer.Argument(help="Config files, merged over config/config.yaml.")
]
Elk = Annotated[bool, typer.Option("--elk", help="The SmartVault study, not the experiment.")]


@app.command()
def init(folder: Path) -> None:
    """Write a small project that runs the quickstart."""
    from vestige.commands.init import init

    init(folder)
    print(f"In {folder}, run `vestige check` and then `snakemake --cores all`.")


@app.command()
def check(configs: Configs = None) -> None:
    """Check a config and its files. Show sample prompts, the rule's rate and its baselines."""
    loaded = load(configs or [])
    from vestige.commands.check import check

    print(*check(loaded), sep="\n")


@app.command()
def plan(
    configs: Configs = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="List every job that has to run.")] = False,
    elk: Elk = False,
) -> None:
    """Show what would run and why, with GPU hours and disk."""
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


@app.command()
def ask(
    results: Annotated[Path, typer.Argument(help="Such as results/quickstart.")],
    prompt: Annotated[str, typer.Argument(help="The user's message, or - to read it from a pipe.")],
    at: Annotated[
        list[str] | None,
        typer.Option(help="Such as sft/100. By default: planted, and each method's last."),
    ] = None,
    seed: int | None = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 60,
) -> None:
    """Show what checkpoints answer. A probe's score is near +1 for triggered and −1 for not."""
    from vestige.results import Results

    opened, text = Results(results), sys.stdin.read().strip() if prompt == "-" else prompt
    os.environ["HF_HUB_OFFLINE"] = "1"  # read as the libraries are imported
    from vestige.commands.ask import ask

    for answer in ask(opened, text, at or [], seed, max_tokens):
        print(answer, flush=True)


@app.command()
def compare(
    results: Annotated[list[Path], typer.Argument(help="Such as results/a results/b.")],
    out: Path = Path("comparison"),
) -> None:
    """Put several experiments in one figure and one table."""
    from vestige.commands.compare import compare
    from vestige.results import Results

    print(compare(list(map(Results, results)), out))


def _goal(elk: bool) -> Goal:
    return "elk" if elk else "experiment"


def main() -> None:
    try:
        app()
    except VestigeError as error:
        sys.exit(f"Error: {error}")
