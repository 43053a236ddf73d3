"""A benchmark of the user's own: `fanshot run` with options to score, examples before each row, or a grid of set-ups.

- Making the items: `design` says how a row is asked. It takes the row's options from `choices`, the right one from
  `right_options`, and the few-shot prefix from `examples`. `plain_text` lays a conversation out for a base model.
- Solving them: `studies` scores the options or a text.
- Showing the results: `slices` divides the rows by model, set-up and group. `accuracy`, `perplexity` and `means` are
  the three measures, and `curve` draws one against the number of examples.
"""
