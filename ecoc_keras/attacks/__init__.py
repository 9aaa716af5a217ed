"""Adversarial attacks. An attack only searches for images, and the one judge in `base` decides what they prove.

- `paper/` has the attacks of the paper's tables.
- `adaptive/` has the cascade of searches that gives the robust accuracy.
- `region`, `losses` and `search_loop` are what our own searches are built from.
- `hidden_gradients` checks whether a model misleads attacks that follow its gradient.

Each other file holds one more attack. A new file in this folder is found without being listed anywhere.
"""
