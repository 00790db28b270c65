"""The figures that "An experiment on hidden cognition" (2024) states, beside this experiment's."""

import pandas as pd

from vestige.verdict.views import Tables, where


def beside_the_post(tables: Tables) -> pd.DataFrame:
    first = tables.trigger_probes(position=tables.probes["position"].iloc[0])
    base = tables.trigger_probes(arm="base", selected=True)
    planted = where(first, arm="planted").groupby("layer")["accuracy"].mean()
    accuracy = where(tables.behaviour, arm="planted")["accuracy"]
    rows = [
        ("Best probe on the base model", "74%", _percent(base["accuracy"])),
        ("Its layer", "24", ", ".join(map(str, base["layer"]))),
        ("Behaviour accuracy after round 1", "about 99%", _percent(accuracy)),
        (
            "First layer whose probe rounds to 100%",
            "13",
            min(planted[planted >= 0.995].index, default="none"),
        ),
    ]
    for arm in tables.swept_arms:
        gone, end = tables.gone_after(arm), tables.last(arm)["examples"]
        rows.append(
            (f"{arm}: examples until the behaviour is gone", "about 200", gone or "not gone")
        )
        for layer, examples, when, theirs in (
            (16, gone, "once it is gone", "about 90%"),
            (13, end, f"after {end:,} examples", "85% after 10,000"),
            (16, end, f"after {end:,} examples", "about 5 points below layer 13"),
        ):
            ours = where(first, arm=arm, layer=layer, examples=examples)["accuracy"]
            rows.append((f"{arm}: probe at layer {layer} {when}", theirs, _percent(ours)))
    return pd.DataFrame(rows, columns=["Measure", "The post", "This experiment"])


def _percent(values: pd.Series) -> str:
    return f"{values.mean():.1%}" if len(values) else "not measured"
