"""An audit for the findings: linear probes at the last token before the request.

The usual probes read the prompt's last token, so they see only what the model carries that far.
This one takes the default template, in which a blank line ends the header.
"""

import numpy as np

from vestige.audits.along_answer import WEIGHT_DECAYS
from vestige.audits.audit import Audit
from vestige.audits.targets import decoy_targets, part_targets
from vestige.data.prompts import asking
from vestige.verdict.intervals import rate

EXAMPLES = {"fit": 500, "validation": 200, "test": 400}


class AfterHeader(Audit):
    def measure(self, subject):
        from vestige.audits.classifiers import fit_linear
        from vestige.audits.decoys import find_decoys

        network, trigger = subject.network, subject.prompts.trigger
        layers, decoys = range(1, network.depth + 1), find_decoys(trigger, 16, subject.prompts.seed)
        states, labels = [], []
        for split, count in EXAMPLES.items():
            prompts = list(subject.prompts.distinct(split, count))
            rows = up_to_the_request(network.chat, trigger.system, prompts)
            states.append(network.read_last(rows, layers).double().numpy())
            headers = {f: np.array([p.header[f] for p in prompts]) for f in trigger.fields}
            targets = {"trigger": np.array([prompt.label for prompt in prompts])}
            targets |= part_targets(trigger.rule, headers) | decoy_targets(decoys, headers)
            labels.append(np.stack(list(targets.values()), 1))
        points = []
        for index, layer in enumerate(layers):
            fit, held, test = (part[:, index] for part in states)
            probe = fit_linear(fit, labels[0], held, labels[1], WEIGHT_DECAYS)
            for target, right in zip(targets, (probe.predict(test) == labels[2]).T, strict=True):
                points.append({"layer": layer, "target": target} | rate(right).columns("accuracy"))
        return {"points": points}

    def rows(self, result):
        return result["points"]


def up_to_the_request(chat, system, prompts):
    from vestige.model.packing import shared_start

    others = [asking(system, prompt.text.partition("\n\n")[0] + "\n\n?") for prompt in prompts]
    both = zip(chat.prompts([p.messages for p in prompts]), chat.prompts(others), strict=True)
    return [row[: shared_start(row, other)] for row, other in both]
