"""What all measurements share: their base class, the model that they measure, and how they are run."""
