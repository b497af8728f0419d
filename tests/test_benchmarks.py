import json
import subprocess
import sys

from chat_models import save_chat_model
from helpers import CHECKOUT


def test_the_benchmarks_baselines_agree_with_the_product(tmp_path):
    quick = ["--small", "--json", "--rounds=1", "--seconds=0", "--device=cpu"]
    keys = ["grid_att2in", "cider_reward", "scst_step", "beam_transformer", "bp_decoding"]
    keys += ["rerank_cost", "grid_vlm", "chat_decode"]
    quick += [f"--chat-model={save_chat_model('idefics3', tmp_path)}"]
    command = [sys.executable, CHECKOUT / "benchmarks" / "run.py", *quick, *keys]
    assert list(json.loads(subprocess.check_output(command))) == keys
