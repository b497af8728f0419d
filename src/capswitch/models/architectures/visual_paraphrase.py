"""Visual Paraphrase (Liu et al. 2019): one Att2in drafts a caption, and a second enriches it."""

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.att2in import Att2in
from capswitch.models.body import Memory, State


@architecture("visual_paraphrase", label="Visual Paraphrase", version=1, method_only=True)
class Paraphraser(Att2in):
    """Attends to the regions and to a draft. `regions.latents` may give one, as `draft` does."""

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 512,
        hidden_size: Count = 512,
        attention_size: Count = 512,
        dropout: Fraction = 0.5,
        draft_steps: Count = 20,
    ) -> None:
        sizes = {
            "embedding_size": embedding_size,
            "hidden_size": hidden_size,
            "attention_size": attention_size,
        }
        super().__init__(vocabulary_size, feature_size, dropout=dropout, **sizes)
        self.drafter = Att2in(vocabulary_size, feature_size, dropout=dropout, **sizes)
        # The two share their embeddings.
        self.drafter.words = self.words
        self.drafter.regions = self.regions
        self.draft_steps = draft_steps
        self.draft_output = nn.Linear(hidden_size, vocabulary_size)
        self.draft_value = nn.Linear(hidden_size, hidden_size)
        self.draft_key = nn.Linear(hidden_size, attention_size)
        self.draft_query = Linear(hidden_size, attention_size)
        self.draft_score = nn.Linear(attention_size, 1)
        self.gate = Linear(3 * hidden_size, hidden_size)

    def encode(self, regions: Regions) -> Memory:
        """Return the values, keys and padding mask of the regions, and then of the draft."""
        draft = self.draft(regions) if regions.latents is None else regions.latents
        values = self.draft_value(draft)
        return *super().encode(regions), values, self.draft_key(values), ~draft.any(-1)

    def attend(self, memory: Memory, hidden: Tensor) -> Tensor:
        """Return a gated mix of the attention to the regions and the attention to the draft."""
        from_image = super().attend(memory, hidden)
        values, keys, padding_mask = memory[3:]
        summed = keys[:, None] + self.draft_query(hidden)[:, :, None]
        scores = self.draft_score(summed.tanh_()).squeeze(-1)
        from_draft = scores.masked_fill(padding_mask[:, None], -torch.inf).softmax(-1) @ values
        gate = self.gate(torch.cat([from_image, from_draft, hidden], -1)).sigmoid()
        mixed: Tensor = gate * from_image + (1 - gate) * from_draft
        return mixed

    @torch.no_grad()
    def draft(self, regions: Regions) -> Tensor:
        """Return a greedy draft's hidden states, [images, steps, hidden], zero after its end."""
        memory = self.drafter.encode(regions)
        state: State = self.drafter.start(memory, 1)
        unfinished = torch.ones_like(regions.mask[:, :1])
        tokens = torch.full_like(unfinished, self.vocabulary.start, dtype=torch.long)
        hidden_states = []
        for _ in range(self.draft_steps):
            hidden, state = self.drafter.step(memory, state, tokens)
            hidden_states.append(hidden * unfinished[..., None])
            tokens = self.draft_output(hidden).argmax(-1)
            unfinished = unfinished & (tokens != self.vocabulary.end)
        return torch.cat(hidden_states, 1)
