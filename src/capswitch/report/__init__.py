"""The report and the model card: a study's results as tables, figures and text."""
