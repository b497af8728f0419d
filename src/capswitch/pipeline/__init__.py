"""What the Snakefile imports. The graph itself is in workflow/rules, and nowhere else."""
