"""`fanshot run`: a table of the user's own prompts, with one reply to each.

Read `options` and `task` first. The other modules fall into four groups:

- From a table to items: `table` opens it, and `row_reader` makes each row's items with `row` and `system_prompt`.
- Scoring with `--gold`: `scoring` is the study. It finds a reply's answer by `reading`, and judges it by `comparing`.
  `votes` computes the figures, for which `questions` pairs the rows of two runs.
- `benchmark/` adds options to score, few-shot examples and grids, and shows every measure.
- Advice: `reordering` looks for an order of a prompt's parts that would share a longer prefix.
"""
