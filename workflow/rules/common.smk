# What all rules share. Each job's one output is a stamp, named for its fingerprint.

import shlex
import sys

from capswitch.pipeline.bridge import Bridge

# Checks the parameters and the data's place before any job starts.
study = Bridge(workflow, config)

# With exec, a signal for the job reaches Python, which then saves its state.
WORK = (
    f"exec {shlex.quote(sys.executable)} -m capswitch.pipeline.worker "
    ".capswitch/orders/{wildcards.fingerprint}.json {log:q}"
)
HOUR = 60


wildcard_constraints:
    fingerprint="[0-9a-f]{16}",
    run=r"\w+-seed\d+[\w.+-]*|human",
    aid=r"\w+",


onstart:
    study.start()


onsuccess:
    study.finish()


onerror:
    study.finish()
