"""Decoding with transformers' own cache, for a model that cannot be packed."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from transformers import DynamicCache

from vestige.model.attention import Packed
from vestige.model.network import Intervention, Network
from vestige.model.packing import Ids, PrefixTree


class OwnCache:
    """Rows are padded on the left, since a recurrent state has to end at a row's last token."""

    def __init__(self, network: Network):
        self.network, self.cache = network, DynamicCache(config=network.model.config)

    def begin(self, prompts: Sequence[Ids], intervene: Intervention | None = None) -> Tensor:
        """The final state of each prompt."""
        tree = PrefixTree.of(prompts, self.network.device, share=False)
        longest = tree.paths.shape[1]
        padding = longest - 1 - tree.positions[tree.ends]
        positions = torch.arange(longest, device=padding.device) - padding[:, None]
        self.mask = (positions >= 0).long()
        tree = replace(
            tree,
            paths=tree.paths.gather(1, positions.clamp(min=0)),
            owners=tree.owners + padding[tree.owners // longest],
        )
        return self._run(tree, intervene, self.mask, positions.clamp(min=0))

    def advance(self, kept: list[int], tokens: list[int]) -> Tensor:
        """Go on with the rows that stood at the places `kept`, by one token each."""
        if kept != list(range(len(self.mask))):
            places = torch.tensor(kept, device=self.mask.device)
            self.cache.reorder_cache(places)
            self.mask = self.mask[places]
        positions = self.mask.sum(1, keepdim=True)
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        tree = PrefixTree.of([[token] for token in tokens], self.network.device, share=False)
        # Only attention looks back at the padding. Mamba would take the mask for the new token's.
        return self._run(tree, None, None if all(self.cache.is_linear) else self.mask, positions)

    def _run(
        self,
        tree: PrefixTree,
        intervene: Intervention | None,
        mask: Tensor | None,
        positions: Tensor,
    ) -> Tensor:
        return self.network.run(
            Packed(tree),
            intervene and intervene(tree),
            tree.ends,
            attention_mask=mask,
            position_ids=positions,
            cache=self.cache,
        )
