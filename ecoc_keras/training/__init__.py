"""Training a model. Start with `train.py`, which goes through the steps in order.

What to train:
    options: The options of `train`.
    recipes: Named defaults for those options.
    config: The `TrainingConfig` that options and recipe resolve to.
    starting_point: The network and any weights that training starts from.
    extend: Training further members for a longer code.

In the command's own process:
    run_folder: Which folder a run goes into, and whether the run there is resumed.
    members: Handing each member's training steps to workers, and checking what comes back.
    checkpoints: A member's training state, and its file.
    saving: Joining the trained members into a saved model.

On a worker:
    inputs: The training examples, and their order in each epoch.
    loop: The compiled loop of training steps.
    augmentation, objectives, optimizers, muon: The parts of one step.
"""
