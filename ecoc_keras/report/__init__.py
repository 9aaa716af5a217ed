"""Tables and figures, drawn from stored results alone."""
