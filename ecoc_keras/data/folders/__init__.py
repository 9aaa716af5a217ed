"""Data sets that come as folders of image files, labelled by their subfolders or by a CSV file."""
