# Snakemake reads this by itself. Stamps decide what reruns, and its own bookkeeping does not.
cores: all
rerun-triggers: [mtime]
ignore-incomplete: true
# capswitch holds a lock of its own, which a hard stop cannot leave behind.
nolock: true
scheduler: greedy
quiet: [rules, host]
