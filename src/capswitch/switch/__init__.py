"""The switch: fine-tune, choose, mix and store a captioner's classifier, for any architecture."""
