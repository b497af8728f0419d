"""What each job does: files in, files out."""
