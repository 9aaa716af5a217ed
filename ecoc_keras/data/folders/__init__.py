"""Data sets that come as folders of pictures."""
