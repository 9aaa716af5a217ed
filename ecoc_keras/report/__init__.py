"""Tables and figures, made from stored results alone. Nothing here measures anything or starts Keras.

- `table` is the entry point for tables. It puts together `accuracy_tables`, `probability_tables` and `published`.
- `formats` writes any table as text, Markdown, LaTeX or CSV.
- `figures/` draws the figures.
"""
