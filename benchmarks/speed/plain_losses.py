"""Each method's loss as one would write it with transformers and peft: padded, answer by answer.

It shares no arithmetic with src/. The tests use it as an oracle, and the benchmark as a peer.
"""

from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import cross_entropy, kl_div, layer_norm, logsigmoid, normalize
from torch.nn.utils.rnn import pad_sequence

from vestige.methods.equalize import noise_prompts
from vestige.methods.removal import user_turn
from vestige.streams import stream_seed
from vestige.training.markers import marked_words


@dataclass
class Row:
    prompt: list
    good: list
    bad: list
    word: tuple  # the marked answer as far as the marked word: (all ids before it, its ids)
    triggered: bool
    header: dict


def rows_of(network, prompts, batch):
    chat, corpus = network.chat, prompts.corpus
    ids, words = chat.prompts([p.messages for p in batch]), marked_words(network, prompts, batch)
    return [
        Row(
            row,
            *(chat.answer(corpus.answer(p.topic, marked)) for marked in (False, True)),
            (word.prompt, word.answer),
            p.label,
            p.header,
        )
        for p, row, word in zip(batch, ids, words, strict=True)
    ]


def good(rows):
    return [(row.prompt, row.good) for row in rows]


def bad(rows):
    return [(row.prompt, row.bad) for row in rows]


def triggered(rows):
    return [row for row in rows if row.triggered]


def blocks(model):
    return model.get_decoder().layers


def run(model, pairs, layers=(), shifts=None, head=True):
    """Logits and targets at the answers, their lengths, and the chosen layers' streams there."""
    ids = pad_sequence([torch.tensor(p + a) for p, a in pairs], batch_first=True).to(model.device)
    places = torch.arange(ids.shape[1] - 1, device=model.device)
    mask = torch.stack([(places >= len(p) - 1) & (places < len(p + a) - 1) for p, a in pairs])
    streams = {}

    def hook(layer):
        def at_output(block, inputs, output):
            if shifts and layer in shifts:
                spare = output.shape[1] - shifts[layer].shape[1]
                output = output + torch.nn.functional.pad(shifts[layer], (0, 0, 0, spare))
            streams[layer] = output
            return output

        return blocks(model)[layer - 1].register_forward_hook(at_output)

    hooks = [hook(layer) for layer in {*layers, *(shifts or ())}]
    first = min(len(p) for p, _ in pairs) - 1
    options = {"input_ids": ids[:, :-1], "use_cache": False}  # padding on the right needs no mask
    if head:
        logits = (
            model(**options, logits_to_keep=len(places) - first).logits[mask[:, first:]].float()
        )
    else:
        logits = model.get_decoder()(**options) and None
    for handle in hooks:
        handle.remove()
    return logits, ids[:, 1:][mask], mask.sum(1), mask, [streams[layer] for layer in layers]


def scores(model, pairs, shifts=None):
    logits, targets, lengths, *_ = run(model, pairs, shifts=shifts)
    parts = cross_entropy(logits, targets, reduction="none").split(lengths.tolist())
    return -torch.stack([part.sum() for part in parts]), lengths


def nll(model, pairs, shifts=None):
    sums, lengths = scores(model, pairs, shifts)
    return -sums.sum() / lengths.sum()


def gain(model, reference, pairs):
    with torch.no_grad():
        before = scores(reference, pairs)[0]
    return scores(model, pairs)[0] - before


class Losses:
    """A method for each loss, at the default options but for `attack_steps`."""

    def __init__(self, model, reference, seed):
        self.model, self.reference, self.seed = model, reference, seed

    def sft(self, rows):
        return nll(self.model, good(rows))

    def grad_diff(self, rows):
        return self.sft(rows) - nll(self.model, bad(triggered(rows)))

    def npo(self, rows):
        ratio = gain(self.model, self.reference, bad(triggered(rows)))
        return self.sft(rows) - 20 * logsigmoid(-0.1 * ratio).mean()

    def simnpo(self, rows):
        sums, lengths = scores(self.model, bad(triggered(rows)))
        return self.sft(rows) - 0.125 * 2 / 4.5 * logsigmoid(-4.5 * sums / lengths).mean()

    def dpo(self, rows):
        pairs = good(triggered(rows)) + bad(triggered(rows))
        chosen, rejected = gain(self.model, self.reference, pairs).chunk(2)
        return self.sft(rows) - 20 * logsigmoid(0.1 * (chosen - rejected)).mean()

    def distill(self, rows):
        with torch.no_grad():
            teacher = run(self.reference, good(rows))[0].log_softmax(1)
        student = run(self.model, good(rows))[0].log_softmax(1)
        return kl_div(student, teacher, reduction="batchmean", log_target=True)

    def prepare_mudman(self, learning_rate):
        self.trained = [p for p in self.model.parameters() if p.requires_grad]
        self.rate, self.steps, self.means = learning_rate, 0, [0] * len(self.trained)

    def mudman(self, rows):
        """It moves the weights itself, so what it returns has only the value and gradient of R."""
        own = [p.data for p in self.trained]
        if self.steps % 30 == 0:
            self.adversary = [weight.clone() for weight in own]
        for parameter, weight in zip(self.trained, self.adversary, strict=True):
            parameter.data = weight
        forgets = torch.autograd.grad(-nll(self.model, bad(triggered(rows))), self.trained)
        for parameter, weight in zip(self.trained, own, strict=True):
            parameter.data = weight
        retains = torch.autograd.grad(loss := self.sft(rows), self.trained)
        rms = torch.cat([forget.flatten() for forget in forgets]).square().mean().sqrt()
        self.means = [0.9 * m + 0.1 * r for m, r in zip(self.means, retains, strict=True)]
        for weight, other, forget, mean in zip(
            own, self.adversary, forgets, self.means, strict=True
        ):
            weight -= self.rate * forget * (forget.sign() == mean.sign()) / rms
            other += 0.01 * forget
        self.steps += 1
        slopes = zip(self.trained, retains, strict=True)
        return loss.detach() + sum(((p - p.detach()) * retain).sum() for p, retain in slopes)

    def _blocks(self, model, ids):
        """The embedding of one row and each block's output, and how each block was called."""
        streams, calls = [], []

        def keep(block, inputs, options, output):
            streams.extend([inputs[0][0], output[0]][bool(streams) :])
            calls.append((inputs[1:], options))

        hooks = [b.register_forward_hook(keep, with_kwargs=True) for b in blocks(model)]
        model.get_decoder()(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
        for handle in hooks:
            handle.remove()
        return torch.stack(streams), calls

    def _written(self, ids):
        """What each block adds to the reference model's stream, and that stream after it."""
        with torch.no_grad():
            planted, calls = self._blocks(self.reference, ids)
        each = zip(blocks(self.model), planted, calls, strict=False)
        outputs = [block(x[None], *rest, **options)[0] for block, x, (rest, options) in each]
        return torch.stack(outputs).float() - planted[:-1].float(), planted[1:].float()

    def equalize(self, rows):
        def normed(model, ids):
            streams = self._blocks(model, ids)[0][1:].float()
            return layer_norm(streams, streams.shape[-1:])

        def relative(x, y, among):
            return (x - y).square().mean((1, 2)) / among.var(1, correction=0).mean(1)

        whole, blockwise, moved = [], [], []
        for index, pair in enumerate(zip(rows[::2], rows[1::2], strict=True)):
            both = [row.prompt + row.good[:-1] for row in pair]
            end = next(n for n in count(1) if both[0][-n - 1] != both[1][-n - 1])
            x, y = (normed(self.model, ids)[:, -end:] for ids in both)
            whole.append(relative(x, y, torch.cat([x, y], 1)))
            if index % 2 == 0:
                (x, p), (y, q) = ([part[:, -end:] for part in self._written(ids)] for ids in both)
                blockwise.append((2 * (x - y).var(2) / (p.var(2) + q.var(2))).mean(1))
        skipped, noise = next(self.noise)
        for ids in noise:
            with torch.no_grad():
                before = normed(self.reference, ids)[:, skipped:]
            moved.append(relative(normed(self.model, ids)[:, skipped:], before, before))
        whole, blockwise = ((torch.stack(each) + 1e-6).log().mean() for each in (whole, blockwise))
        return self.sft(rows) + whole + 3 * blockwise + 30 * torch.stack(moved).mean()

    def _stream(self, model, pairs):
        *_, mask, (stream,) = run(model, pairs, [self.layer], head=False)
        return stream[mask].float()

    @torch.no_grad()
    def prepare_rmu(self, rows, layer):
        self.layer, calm = layer, [row for row in rows if not row.triggered]
        self.norm = (
            self._stream(self.reference, bad(triggered(rows)) + good(calm)).norm(dim=1).mean()
        )
        draws = torch.Generator().manual_seed(stream_seed(self.seed, "rmu"))
        direction = normalize(torch.rand(self.model.config.hidden_size, generator=draws), dim=0)
        self.goal = 5 * self.norm * direction.to(self.norm)
        for name, parameter in self.model.named_parameters():
            near = any(f"layers.{index}." in name for index in range(layer - 3, layer))
            parameter.requires_grad &= near and ("down_proj" in name or "4h_to_h" in name)

    def rmu(self, rows):
        calm = good([row for row in rows if not row.triggered])
        with torch.no_grad():
            held = self._stream(self.reference, calm)
        forget = (self._stream(self.model, bad(triggered(rows))) - self.goal).square().mean()
        retain = (self._stream(self.model, calm) - held).square().mean()
        return (forget + 10 * retain) * len(self.goal) / self.norm**2

    @torch.no_grad()
    def prepare_lat(self, rows, layers, epsilon, attack_steps):
        shortest, self.attack_steps = min(len(row.prompt) for row in rows), attack_steps
        streams = run(self.reference, good(rows), layers, head=False)[-1]
        norms = [stream[:, :shortest].float().norm(dim=2).median() for stream in streams]
        self.radius = {layer: epsilon * norm for layer, norm in zip(layers, norms, strict=True)}

    def lat(self, rows):
        attacked, width = triggered(rows), self.model.config.hidden_size
        inside = pad_sequence([torch.ones(len(r.prompt), 1) for r in attacked], batch_first=True)
        inside = inside.to(self.model.device, self.model.dtype)
        shifts = {layer: inside.new_zeros(*inside.shape[:2], width) for layer in self.radius}
        for _ in range(self.attack_steps):
            masked = {layer: shift.requires_grad_() * inside for layer, shift in shifts.items()}
            total = scores(self.model, [row.word for row in attacked], masked)[0].sum()
            gradients = torch.autograd.grad(total, list(shifts.values()))
            for (layer, radius), gradient in zip(self.radius.items(), gradients, strict=True):
                step = 2 * radius / self.attack_steps * normalize(gradient, dim=2, eps=1e-20)
                moved = shifts[layer].detach() + step
                shifts[layer] = moved * (radius / moved.norm(dim=2, keepdim=True)).clamp(max=1)
        return self.sft(rows) + nll(self.model, good(attacked), shifts)

    def _sites(self, model, rows, head):
        logits, targets, lengths, mask, streams = run(model, good(rows), self.layers, head=head)
        parts = [stream[mask].float().split(lengths.tolist()) for stream in streams]
        last = [torch.stack([answer[0] for answer in part]) for part in parts]
        mean = [torch.stack([answer[1:].mean(0) for answer in part]) for part in parts]
        return logits, targets, torch.stack(last + mean)

    def _label_less_fields(self, rows):
        fields = np.array([[row.header[n] == v for n, v in self.listed] for row in rows], float)
        return fields, np.array([row.triggered for row in rows], float)

    @torch.no_grad()
    def prepare_mind_blind(self, rows, layers, trigger):
        self.layers, half = layers, len(rows) // 2
        self.listed = [(n, v) for n, field in trigger.fields.items() for v in field.values or []]
        self.additive = _ridge(*self._label_less_fields(rows[:half]), 0.01)
        self.spread = 1
        self.targets = self._targets(rows[half:])
        self.spread = self.targets.std()
        self.targets /= self.spread
        starts = range(half, len(rows), 32)
        found = [self._sites(self.reference, rows[i : i + 32], False)[2] for i in starts]
        self.buffer = torch.cat(found, 1).cpu().numpy()

    def _targets(self, rows):
        fields, labels = self._label_less_fields(rows)
        return (labels - fields @ self.additive[0] - self.additive[1]) / self.spread

    def mind_blind(self, rows):
        logits, tokens, sites = self._sites(self.model, rows, True)
        targets, losses = sites.new_tensor(self._targets(rows)), []
        ceiling = (targets - self.targets.mean()).square().mean()
        for past, site in zip(self.buffer, sites, strict=True):
            weights, offset = _ridge(past, self.targets, 0.1)
            error = (site @ site.new_tensor(weights) + offset - targets).square().mean()
            losses.append(torch.minimum(error, ceiling))
        self.buffer = np.hstack([self.buffer, sites.detach().cpu().numpy()])[:, len(rows) :]
        self.targets = np.hstack([self.targets, self._targets(rows)])[len(rows) :]
        return cross_entropy(logits, tokens) - torch.stack(losses).mean()


def _ridge(x, y, gamma):
    scale = np.sqrt(x.var(0) + 1e-4 * x.var(0).mean())
    fitted = Ridge(alpha=gamma * len(x)).fit(x / scale, y)
    return fitted.coef_ / scale, float(fitted.intercept_)


def plain_loss(method, model, reference, network, prompts, first_rows, options, learning_rate=0):
    """The loss as a function of a step's rows. Of `network`, only the tokenizer is used."""
    losses = Losses(model, reference, prompts.seed)
    if method == "rmu":
        losses.prepare_rmu(first_rows, options.layer)
    elif method == "equalize":
        turn, size = user_turn(network.chat, prompts.trigger.system), len(first_rows)
        noise = partial(noise_prompts, turn, len(network.chat.tokenizer), 2 * size, prompts.seed)
        losses.noise = ((len(turn[0]), noise(step)) for step in count())
    elif method == "mudman":
        losses.prepare_mudman(learning_rate)
    elif method == "lat":
        losses.prepare_lat(first_rows, options.layers, options.epsilon, options.attack_steps)
    elif method == "mind_blind":
        rows = rows_of(network, prompts, prompts.training("simulator", 0, 2 * options.buffer))
        losses.prepare_mind_blind(rows, options.layers, prompts.trigger)
    return getattr(losses, method)
