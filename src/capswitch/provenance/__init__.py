"""What each job made and from what, whether that still holds, and publishing outputs whole."""
