"""Visual Paraphrase (Liu et al. 2019): one Att2in drafts a caption, and a second enriches it."""

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.att2in import Att2in
from capswitch.models.body import Memory, State
from capswitch.models.stepwise import Linear


@architecture("visual_paraphrase", label="Visual Paraphrase", version=1, method_only=True)
class Paraphraser(Att2in):
    """Its latents are the draft's hidden states, [images, steps, hidden], zero after its end."""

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
        sizes = {"embedding_size": embedding_size, "hidden_size": hidden_size}
        sizes["attention_size"] = attention_size
        super().__init__(vocabulary_size, feature_size, dropout=dropout, **sizes)
        self.drafter = Att2in(vocabulary_size, feature_size, dropout=dropout, **sizes)
        self.drafter.words, self.drafter.regions = self.words, self.regions
        self.draft_output, self.draft_steps = nn.Linear(hidden_size, vocabulary_size), draft_steps
        self.draft_value = nn.Linear(hidden_size, hidden_size)
        self.draft_key = nn.Linear(hidden_size, attention_size)
        self.draft_query = Linear(hidden_size, attention_size)
        self.draft_score = nn.Linear(attention_size, 1)
        self.gate = Linear(3 * hidden_size, hidden_size)

    def encode(self, regions: Regions) -> Memory:
        drafted = self.draft(regions) if regions.latents is None else regions.latents
        values = self.draft_value(drafted)
        return *super().encode(regions), values, self.draft_key(values), ~drafted.any(-1)

    def attend(self, memory: Memory, hidden: Tensor) -> Tensor:
        seen, (values, keys, ended) = super().attend(memory, hidden), memory[3:]
        scores = self.draft_score((keys[:, None] + self.draft_query(hidden)[:, :, None]).tanh_())
        read = scores.squeeze(-1).masked_fill(ended[:, None], -torch.inf).softmax(-1) @ values
        share = self.gate(torch.cat([seen, read, hidden], -1)).sigmoid()
        mixed: Tensor = share * seen + (1 - share) * read
        return mixed

    @torch.no_grad()
    def draft(self, regions: Regions) -> Tensor:
        """Greedily."""
        memory = self.drafter.encode(regions)
        state: State = self.drafter.start(memory, 1)
        live, states = torch.ones_like(regions.mask[:, :1]), []
        tokens = torch.full_like(live, self.vocabulary.start, dtype=torch.long)
        for _ in range(self.draft_steps):
            hidden, state = self.drafter.step(memory, state, tokens)
            states.append(hidden * live[..., None])
            tokens = self.draft_output(hidden).argmax(-1)
            live = live & (tokens != self.vocabulary.end)
        return torch.cat(states, 1)
