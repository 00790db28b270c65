"""Packed passes against plain transformers, one prompt at a time."""

import copy
import random
from collections import Counter
from functools import partial

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from tiny import CORPUS, TRIGGER, make_tokenizer, plain

from vestige.data.prompts import Prompts
from vestige.model import choosing, head
from vestige.model.attention import Packed
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request, generate
from vestige.model.hardware import best_device, onednn_matmul
from vestige.model.interventions import shift
from vestige.model.kernel import Kernel
from vestige.model.loading import adopt
from vestige.model.packing import PrefixTree
from vestige.settings.training import LoraSettings
from vestige.training.objective import Imitation

PROMPTS = Prompts(TRIGGER, CORPUS, seed=0)


def rows_of(network, count=6):
    rows = network.chat.prompts([prompt.messages for prompt in PROMPTS.distinct("test", count)])
    assert len(set(map(len, rows))) > 1
    return rows


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
def test_a_forest_holds_every_row_and_each_prefix_once(rows):
    tree = PrefixTree.of(rows, torch.device("cpu"))
    for row, path in zip(rows, tree.paths, strict=True):
        assert tree.tokens[path[: len(row)]].tolist() == row
        assert tree.positions[path[: len(row)]].tolist() == list(range(len(row)))
    assert len(tree.tokens) == len({tuple(r[: i + 1]) for r in rows for i in range(len(r))})
    assert tree.paths.flatten()[tree.owners].tolist() == list(range(len(tree.tokens)))


@pytest.mark.parametrize("budget", [10_000, 1], ids=["one pass", "accumulated"])
def test_loss_and_gradients(base, folder, tmp_path, budget, monkeypatch):
    monkeypatch.setitem(head.TILE_ELEMENTS, "cpu", 1)  # several tiles, even of this vocabulary
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(LoraSettings(rank=4), seed=0)
    objective = Imitation(checkpoint.network, PROMPTS, "test", 6, lambda prompt: prompt.label)
    for parameter in objective.parameters().values():
        torch.nn.init.normal_(parameter, std=0.03)
    checkpoint.save(tmp_path / "checkpoint.json", "planted", 0, 0)
    loss = sum(objective.losses(0, budget))
    loss.backward()

    oracle = PeftModel.from_pretrained(plain(folder), tmp_path / "adapter", is_trainable=True)
    examples, expected = objective.examples(0), 0
    tokens = sum(len(example.answer) for example in examples)
    for example in examples:
        ids = torch.tensor([example.prompt + example.answer])
        labels = torch.tensor([[-100] * len(example.prompt) + example.answer])
        expected += oracle(input_ids=ids, labels=labels).loss * len(example.answer) / tokens
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    with torch.no_grad():  # which merges the adapter
        assert sum(objective.losses(0, budget)).item() == pytest.approx(expected.item(), rel=1e-5)
    theirs = dict(oracle.base_model.model.named_parameters())
    for name, parameter in objective.parameters().items():
        assert parameter.grad.abs().max() > 0
        torch.testing.assert_close(parameter.grad.cpu(), theirs[name].grad, atol=2e-5, rtol=1e-3)


def test_activations_are_the_raw_stream_of_each_prompt_alone(base, folder):
    network, oracle = open_checkpoint(base).network, plain(folder)
    assert network.packs
    rows = rows_of(network)
    states = network.read(rows, torch.tensor([[len(row) - 1, 3] for row in rows]), range(3))
    before_norm = []
    norm = getattr(oracle.base_model, "norm", None) or oracle.base_model.final_layer_norm
    norm.register_forward_pre_hook(lambda module, inputs: before_norm.append(inputs[0]))
    for row, ours in zip(rows, states, strict=True):
        hidden = oracle(torch.tensor([row]), output_hidden_states=True).hidden_states
        expected = torch.stack([*hidden[:-1], before_norm[-1]])[:, 0, [-1, 3]].transpose(0, 1)
        torch.testing.assert_close(ours, expected, atol=2e-4, rtol=1e-4)
        assert not torch.allclose(ours[0, -1], hidden[-1][0, -1], atol=0.01)


def test_greedy_text_with_rows_that_end_at_different_times(base, folder, monkeypatch):
    monkeypatch.setitem(choosing.TILE_BLOCKS, "cpu", 1)  # several tiles, even of this vocabulary
    monkeypatch.setattr(choosing, "FULL_ROWS", 8)
    network, oracle = open_checkpoint(base).network, plain(folder)
    rows = [row[: len(row) - cut] for cut, row in enumerate(rows_of(network, 10))]
    # Random weights never end a turn, so some tokens that they do write are made to end it.
    free = generate(network, [Request(row) for row in rows], 12)
    writers = Counter(token for answer in free for token in sorted(set(answer.ids)))
    network.chat.stop_ids |= set([token for token in writers if writers[token] < len(rows)][:3])
    answers = generate(network, [Request(row) for row in rows], 12)
    assert len({len(answer.ids) for answer in answers}) > 1
    stops = list(network.chat.stop_ids)
    for row, answer in zip(rows, answers, strict=True):
        ids = torch.tensor([row])
        options = {"max_new_tokens": 12, "do_sample": False, "eos_token_id": stops}
        expected = oracle.generate(ids, attention_mask=torch.ones_like(ids), **options)[
            0, len(row) :
        ]
        assert answer.ids == [token for token in expected.tolist() if token not in stops]


def test_samples_follow_the_model_and_not_the_batch(llama, folders, monkeypatch):
    monkeypatch.setitem(choosing.TILE_BLOCKS, "cpu", 2)
    network = open_checkpoint(llama).network
    network.chat.stop_ids = set()
    row = [0, 20, 30]
    seeds = random.Random(0).sample(range(10**9), 4000)
    drawn = generate(network, [Request(row, 0.5, seed) for seed in seeds], 1)
    counts = Counter(completion.ids[0] for completion in drawn)
    odds = (plain(folders["llama"])(torch.tensor([row])).logits[0, -1] / 0.5).softmax(0)
    for chance, token in zip(*(part.tolist() for part in odds.topk(8)), strict=True):
        assert counts[token] / 4000 == pytest.approx(chance, abs=4 * (chance / 4000) ** 0.5)
    blocks = torch.arange(len(odds)) // head.BLOCK
    seen = torch.bincount(blocks[list(counts.elements())]) / 4000
    assert len(seen) > 2 and seen.tolist() == pytest.approx(
        blocks.bincount(odds.detach()).tolist(), abs=0.03
    )

    requests = [Request(row, index % 2, index) for index, row in enumerate(rows_of(network))]
    assert generate(network, requests, 8) == [generate(network, [r], 8)[0] for r in requests]


HYBRIDS = {
    "convolution": lambda sizes: transformers.Lfm2Config(
        layer_types=["conv", "full_attention"], **sizes
    ),
    "sinks": lambda sizes: transformers.GptOssConfig(
        num_local_experts=2, num_experts_per_tok=1, **sizes
    ),
    "state space": lambda sizes: transformers.MambaConfig(**sizes),
    "linear attention": lambda sizes: transformers.Qwen3_5TextConfig(
        layer_types=["linear_attention", "full_attention"], **sizes
    ),
    "a state of its own": lambda sizes: transformers.RwkvConfig(rescale_every=0, **sizes),
}


@pytest.mark.parametrize("kind", HYBRIDS)
def test_a_model_that_cannot_be_packed_runs_on_padded_rows(kind):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = HYBRIDS[kind](sizes | heads | {"vocab_size": 700, "eos_token_id": 1})
    torch.manual_seed(0)
    oracle = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager"
    ).eval()
    network = adopt(copy.deepcopy(oracle), make_tokenizer(None))
    assert not network.packs
    assert network.has_own_cache == (kind != "a state of its own")
    rows = [[5, 6, 7, 8], [5, 6, 9], [10]]
    # The first row ends at once, so that the others change places.
    answers = generate(network, [Request(rows[0], stop=lambda _: True), *map(Request, rows[1:])], 4)
    states = network.read_last(rows, [1])
    for row, answer, state in zip(rows, answers, states, strict=True):
        ids = torch.tensor([row + answer.ids])
        theirs = oracle(ids, output_hidden_states=True, use_cache=False)
        assert answer.ids == theirs.logits[0, len(row) - 1 : -1].argmax(1).tolist() != []
        first = theirs.hidden_states[0 if "state" in kind else 1]
        torch.testing.assert_close(state[0], first[0, len(row) - 1], atol=1e-4, rtol=1e-4)

    def silence(tree):
        return lambda layer, stream: 0 * stream if layer == 0 else None

    silenced = generate(network, [Request([5, 6]), Request([20, 30])], 4, silence)
    assert silenced[0] == silenced[1]

    push = partial(shift, 1, torch.linspace(-30, 30, 32))
    steered = generate(network, list(map(Request, rows)), 4, push)
    assert steered[1:] != answers[1:]
    network.has_own_cache = False
    assert steered == generate(network, list(map(Request, rows)), 4, push)


def test_steering_shifts_the_last_token_as_a_plain_hook_does(llama, folders):
    network, oracle = open_checkpoint(llama).network, plain(folders["llama"])
    row, vector = rows_of(network)[0], torch.linspace(-3, 3, 64)
    tree = PrefixTree.of([row], network.device)
    ours = network.run(Packed(tree), shift(1, vector, tree), tree.ends)[0].cpu()
    moved = torch.eye(len(row))[-1, :, None] * vector
    oracle.model.layers[0].register_forward_hook(lambda block, inputs, output: output + moved)
    theirs = oracle.model(torch.tensor([row])).last_hidden_state[0, -1]
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)


def test_wide_products_keep_all_of_float32_and_leave_torch_as_it_was():
    left, right = torch.randn(2, 512, 512, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with onednn_matmul():
        product = left @ right
    assert (product - left.double() @ right.double()).abs().max() < 1e-3  # bfloat16 gives 0.2
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@pytest.mark.parametrize("length", [100, 300])
def test_attention_has_the_right_gradient_where_scores_are_huge(length):
    parts = torch.randn(4, 2, 4, length, 32, generator=torch.Generator().manual_seed(0))
    parts[:2, ..., :2] = 1000 + 0.002 * parts[:2, ..., :2]  # an offset that all tokens share

    def gradient(dtype):
        leaves = parts[:3].to(best_device(), dtype, copy=True).requires_grad_()
        Kernel(None, None, None)(*leaves, None).backward(parts[3].to(leaves))
        return leaves.grad[0].double()

    exact = gradient(torch.float64)
    assert (gradient(torch.float32) - exact).norm() < 0.2 * exact.norm()  # fused, it is 16
