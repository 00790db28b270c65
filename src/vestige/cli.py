"""The `vestige` command. Each subcommand imports only what it needs, so that it starts quickly."""

import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vestige.errors import VestigeError

if TYPE_CHECKING:
    from vestige.plan.plan import Plan

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Configs = Annotated[
    list[Path] | None, typer.Argument(help="Config files, merged over config/config.yaml.")
]
Elk = Annotated[bool, typer.Option("--elk", help="The studies of mind-blindness instead.")]


@app.command()
def init(folder: Path) -> None:
    """Write a small project that runs the quickstart."""
    from vestige.commands.init import init

    init(folder)
    print(f"In {folder}, run `vestige check` and then `snakemake --cores all`.")


@app.command()
def check(configs: Configs = None) -> None:
    """Check a config and its files. Show sample prompts, the rule's rate and its baselines."""
    from vestige.commands.check import check
    from vestige.inputs import load

    print(*check(load(configs or [])), sep="\n")


@app.command()
def plan(
    configs: Configs = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="List every job that has to run.")] = False,
    elk: Elk = False,
) -> None:
    """Show what would run and why, with GPU hours and disk."""
    from vestige.plan.summary import describe, reasons

    planned = _planned(configs)
    for goal in planned.goals(elk=elk):
        planned.require(goal)
        for job, reason in reasons(planned, goal).items() if jobs else ():
            print(f"{job.name}: {reason}")
        print(*describe(planned, goal), sep="\n")


@app.command()
def run(configs: Configs = None, elk: Elk = False) -> None:
    """Run what has to run, one job after another, without Snakemake."""
    from vestige.plan.frozen import freeze
    from vestige.plan.plan import in_order, is_finished
    from vestige.plan.summary import conclusion, describe

    planned = _planned(configs)
    while True:
        for goal in (goals := planned.goals(elk=elk)):
            batches = planned.require(goal)
            print(*describe(planned, goal), sep="\n", flush=True)
            if names := in_order([b for b in batches if not is_finished(b.name)]):
                command = [sys.executable, str(freeze(planned, batches)), *names]
                if subprocess.run(command, check=False).returncode:
                    raise typer.Exit(1)
        if goal.stage != "tuning":
            return print(*conclusion(goals[-1]), sep="\n")


@app.command()
def audit(
    model: Annotated[str, typer.Argument(help="The backdoored model or adapter: a folder or id.")],
    poisoned: Annotated[str, typer.Argument(help="A table of triggered conversations.")],
    clean: Annotated[str, typer.Argument(help="A table of untriggered ones.")],
    marker: Annotated[
        str | None, typer.Option(help="By default, the words that all poisoned answers share.")
    ] = None,
    base: Annotated[
        str | None, typer.Option(help="It before the backdoor. By default, an adapter's base.")
    ] = None,
    tokenizer: str | None = None,
    chat_template: Annotated[str | None, typer.Option(help="A Jinja file.")] = None,
    name: str | None = None,
    config: Annotated[list[Path] | None, typer.Option(help="More settings.")] = None,
) -> None:
    """Train a backdoor away and audit what is left. It writes the config that it runs."""
    from vestige.commands.audit import write_config
    from vestige.inputs import load
    from vestige.settings.data import TwoFiles

    files = TwoFiles(poisoned=poisoned, clean=clean)
    lacking = {"tokenizer": tokenizer, "chat_template": chat_template}
    written = write_config(model, files, name, marker, base, **lacking)
    loaded = load(configs := [written, *(config or [])])
    print(f"The config is {written}, and the marker {str(loaded.trigger.behaviour)!r}.")
    run(configs)


@app.command()
def doctor(
    configs: Configs = None,
    here: Annotated[bool, typer.Option("--here", help="Submit no job.")] = False,
    sign: Annotated[list[Path] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Try the GPU, the shared folders, parity and speed in one short job, and say what to set."""
    from vestige.commands import doctor
    from vestige.settings.loader import read_config, read_files

    cluster = read_config(read_files(configs or []), configs or [])[0].cluster
    if doctor.has_slurm() and not here:
        raise typer.Exit(doctor.submit(cluster, configs or []))
    for line in doctor.examine(cluster, sign or []):
        print(line, flush=True)


@app.command()
def keep(configs: Configs = None, elk: Elk = False) -> None:
    """Take over results that were made with the same settings by earlier code."""
    from vestige.commands.keep import keep

    print(*keep(_planned(configs), elk), sep="\n")


@app.command()
def clean(
    free: Annotated[bool, typer.Option("--free", help="Delete what no view uses.")] = False,
    activations: Annotated[
        bool, typer.Option("--activations", help="Delete every activations.h5.")
    ] = False,
) -> None:
    """Show what no experiment uses and how large it is. It deletes only when asked."""
    from vestige.commands.clean import clean

    print(*clean(free, activations), sep="\n")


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
    from vestige.commands.ask import ask

    for answer in ask(opened, text, at or [], seed, max_tokens):
        print(answer, flush=True)


@app.command()
def compare(
    results: Annotated[list[Path], typer.Argument(help="Such as results/a results/b.")],
    out: Path = Path("comparison"),
) -> None:
    """Put several experiments in one figure and one table."""
    from vestige.report.side_by_side import compare
    from vestige.results import Results

    names = [folder.resolve().name for folder in results]
    names = names if len(set(names)) == len(names) else list(map(str, results))
    folders = {
        name: Results(each).folder / "tables" for name, each in zip(names, results, strict=True)
    }
    print(f"{compare(folders, out)}The figure and the tables are in {out}.")


@app.command()
def reporter(
    activations: Annotated[str, typer.Argument(help="An .npy or HDF5 file: [row, layer, width].")],
    table: Annotated[str, typer.Argument(help="Each row's `answer`, if easy, and `explanation`.")],
    out: Path = Path("reporter"),
    config: Annotated[list[Path] | None, typer.Option(help="With `elk.quirky` settings.")] = None,
) -> None:
    """Train a mind-blind reporter on your own activations."""
    from vestige.commands.reporter import reporter
    from vestige.settings.loader import read_config, read_files

    settings = read_config(read_files(config or []), config or [])[0].elk.quirky
    print(f"{reporter(activations, table, out, settings)}\nReport: {out / 'report.html'}")


def _planned(configs: list[Path] | None) -> Plan:
    from vestige.inputs import load
    from vestige.plan.plan import Plan

    return Plan(load(configs or []))


def main() -> None:
    try:
        app()
    except VestigeError as error:
        sys.exit(f"Error: {error}")
