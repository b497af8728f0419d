"""Parameters, the graph of jobs, their files under results/, and MLflow."""
