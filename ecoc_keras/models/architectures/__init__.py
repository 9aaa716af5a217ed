"""Our architectures.

Every file here is imported to learn the architectures' names, so a new one needs no registering. Listing the names must
stay quick: import Keras through `ecoc_keras.backend`, and import anything that needs the real Keras inside `logits`.
"""
