"""Started by torchrun for test_processes.py: `FOLDER DEVICE`. Saves a step's gradients."""

import os
import sys
from pathlib import Path

import torch

from capswitch.core.tensor_files import write_tensors
from capswitch.data.batches import Sentences
from capswitch.decoding.decoder_state import Decoded
from capswitch.training.loop import Trainer
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.process_group import Distributed

from helpers import batches_of, loop_settings, schedule_of, tiny_model, tiny_split


class FixedSamples(SelfCritical):
    """Each image's samples are its references, cut to lengths that differ between images."""

    def __call__(self, model, batch):
        split = self.reward.split
        cut = [[[*each[: 2 + n % 4], 0] for each in split.encoded(n)] for n in batch.images]
        self.draw = lambda *_: Decoded(Sentences.pad(cut).to(split.device), None)
        return super().__call__(model, batch)


def gradients(split, **group):
    """Step 0 has five images, and step 3 has one: too few for two processes."""
    found = {}
    for architecture in ("att2in", "transformer"):
        for objective in (
            CrossEntropy(),
            FixedSamples(max_steps=6, samples=3, baseline="leave_one_out"),
        ):
            model, batches = tiny_model(split, architecture), batches_of(split, batch_size=5)
            settings = loop_settings(epochs=1, precision="float32")
            schedule = schedule_of(0.01)  # never applied
            run = Trainer(model, objective, batches, schedule, settings, dict, Path(), **group)
            objective.prepare(model, batches)
            for step in (0, 3):
                name = f"{architecture} {type(objective).__name__} {step}"

                def keep(each, _, name=name):
                    found[name] = torch.cat([part.flatten() for part in each])

                run.state.progress.step, run.state.optimiser.apply = step, keep
                run.take_step()
    return found


if __name__ == "__main__":
    folder, device = Path(sys.argv[1], os.environ["RANK"]), torch.device(sys.argv[2])
    group = Distributed(device)
    assert group.broadcast(group.rank) == 0 and group.any(group.rank == group.size - 1)
    found = gradients(tiny_split(folder, device), group=group)
    write_tensors(folder / "gradients.safetensors", "gradients", found)
    os._exit(0)
