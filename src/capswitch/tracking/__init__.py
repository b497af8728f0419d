"""MLflow, as a mirror of results/."""
