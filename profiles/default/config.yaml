# Snakemake reads this by itself. Each job's record.json decides what reruns.
cores: all
rerun-triggers: [mtime]
ignore-incomplete: true
# capswitch holds a lock of its own, which a hard stop cannot leave behind.
nolock: true
scheduler: greedy
quiet: [host]
