"""Data sets: labelled images as bytes, split into training, validation and test images.

Start with `loading.load_dataset`. It takes two steps:

1. A reader turns the source into `RawData`. There is a subpackage for each kind of source: `named` for public data
   sets, `folders` for folders of image files, and `arrays` for `.npz` files and CSV files of pixels.
2. `splitting` gives each image a side, and the result is a `Dataset`. It keeps related images together (`groups`), and
   never tests on an image that the model has already learnt from (`seen_images`).
"""
