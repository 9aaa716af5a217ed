"""Reading and editing Keras models, including those that other people made.

`graph` lists the operations that a model runs, and the other files answer questions from that list: what input the
model takes, where its logits and its features are, and how many images fit through it. An edited model always runs on
the original's layers, so it shares their weights, and the original stays as it is.
"""
