"""Reading and editing Keras models, including those that other people made."""
