"""Data sets that come as arrays: in `.npz` files, in CSV files of pixels, or from `tf.data`."""
