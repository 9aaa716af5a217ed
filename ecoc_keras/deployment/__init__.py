"""Taking a model in or out: adopting, calibrating, predicting, exporting and sharing."""
