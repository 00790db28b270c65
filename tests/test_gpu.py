"""What is particular to a GPU. Without one, the same checks run on the CPU's kernels."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import pin, plain

from vestige.errors import VestigeError
from vestige.model import generation, hardware
from vestige.model.attention import KeyValues, NextTokens, Packed
from vestige.model.checkpoint import open_checkpoint
from vestige.model.flash import can_flash
from vestige.model.generation import Request, generate
from vestige.model.hardware import best_device
from vestige.model.kernel import Kernel
from vestige.model.norms import fuse_norms
from vestige.model.packing import PrefixTree, within_budget

ROWS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8)


@given(ROWS, st.booleans())
def test_spans_give_each_node_its_whole_history_once(rows, share):
    tree = PrefixTree.of(rows, torch.device("cpu"), share)
    nodes, query_starts, key_starts, most_queries, most_keys = tree.spans()
    paths, counts = nodes.split(key_starts.diff().tolist()), query_starts.diff().tolist()
    own = [path[-count:] for path, count in zip(paths, counts, strict=True)]
    assert torch.cat(own).tolist() == list(range(len(tree.tokens)))
    assert all(tree.tokens[path].tolist() in rows for path in paths)
    assert (most_queries, most_keys) == (max(counts), max(map(len, paths)))


def attend_alone(q, k, v, window):
    """One row, as [heads, tokens, width], in float32."""
    k, v = (x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    seen = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool, device=q.device).tril()
    scores = (0.2 * q @ k.mT).masked_fill(~seen.triu(1 - (window or len(seen))), -torch.inf)
    return (scores.softmax(-1) @ v).transpose(0, 1)


@pytest.mark.parametrize("window", [None, 1, 50])
@pytest.mark.parametrize("key_heads", [2, 8])
def test_attention_in_bfloat16_is_that_of_each_row_alone(window, key_heads):
    long, device, kernel = list(range(200)), best_device(), Kernel(0.2, window, None)
    rows = [long[:150] + [7] * 30, long, [9], long[:40], long, long[:199] + [0]]
    tree, cache = PrefixTree.of(rows, device), KeyValues(len(rows), 201)
    torch.manual_seed(0)
    count = len(tree.tokens)
    sizes = [(heads, count + len(rows), 64) for heads in (8, key_heads, key_heads)]
    ours = [torch.randn(size).to(device, torch.bfloat16).requires_grad_() for size in sizes]
    exact = [x.detach().float().requires_grad_() for x in ours]
    modern = device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
    assert can_flash(kernel, *ours[1:]) == modern

    packed = Packed(tree).attend(None, kernel, *(x[:, :count] for x in ours))
    with torch.no_grad():
        Packed(tree, cache).attend(None, kernel, *(x[:, :count] for x in ours))
        lengths = torch.tensor(list(map(len, rows)), device=device)
        step = NextTokens(lengths, lengths, cache)
        decoded = step.attend(None, kernel, *(x[:, count:] for x in ours))
    for index, (row, path) in enumerate(zip(rows, tree.paths, strict=True)):
        nodes = [*path[: len(row)].tolist(), count + index]
        alone = attend_alone(*(x[:, nodes] for x in exact), window)
        torch.testing.assert_close(packed[nodes[:-1]].float(), alone[:-1], atol=0.06, rtol=0.02)
        torch.testing.assert_close(decoded[index].float(), alone[-1], atol=0.06, rtol=0.02)
        alone[:-1].square().sum().backward()
        packed[nodes[:-1]].float().square().sum().backward(retain_graph=True)
    found, expected = (torch.cat([x.grad for x in side]) for side in (ours, exact))
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_a_model_in_bfloat16_is_packed(folder, tmp_path):
    base = pin(folder, tmp_path / "base.json", precision="bfloat16")
    assert open_checkpoint(base).network.packs


def test_fused_norms_change_nothing(folder):
    model, ids = plain(folder), torch.arange(20)[None]
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data += torch.rand_like(parameter)
    fuse_norms(fused := copy.deepcopy(model))
    changed = [part for part in fused.modules() if "forward" in vars(part)]
    assert bool(changed) == (model.config.model_type in ("llama", "qwen3"))
    torch.testing.assert_close(fused(ids).logits, model(ids).logits, atol=1e-4, rtol=1e-4)


@given(st.lists(st.integers(1, 60), max_size=30), st.integers(1, 100))
def test_a_run_is_within_its_budget_padded_too(lengths, budget):
    runs = [lengths[run] for run in within_budget(lengths, budget)]
    assert [length for run in runs for length in run] == lengths
    for run in runs:
        assert len(run) == 1 or (sum(run) <= budget and len(run) * max(run) <= 2 * budget)


def test_a_long_prompt_among_short_ones_keeps_the_cache_within_memory(llama, monkeypatch):
    network, sizes = open_checkpoint(llama).network, []
    requests = [Request([5 + i, 6]) for i in range(100)] + [Request([50] * 400)]
    roomy = generate(network, requests, 3)
    monkeypatch.setattr(generation, "_cache_tokens", lambda network: 1000)
    monkeypatch.setattr(
        generation, "KeyValues", lambda *shape: sizes.append(shape) or KeyValues(*shape)
    )
    assert generate(network, requests, 3) == roomy
    assert max(rows * capacity for rows, capacity in sizes) <= 1000 and len(sizes) <= 3


def test_auto_means_one_precision_on_every_node(folders, tmp_path, monkeypatch):
    base, found = pin(folders["llama"], tmp_path / "auto.json", precision="auto"), []
    monkeypatch.setattr(hardware, "_settled", None)
    for native in False, True:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda n=native, **_: n)
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda n=native: {"avx512_bf16": n})
        for file in "shared", f"alone-{native}":
            hardware.settle_precision(tmp_path / file)
            found.append(open_checkpoint(base).network.head.weight.dtype)
    assert found == 3 * [torch.float32] + [torch.bfloat16]


def test_a_job_that_cannot_use_its_gpu_stops(llama, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(VestigeError, match="SLURM gave this job a GPU"):
        open_checkpoint(llama)
