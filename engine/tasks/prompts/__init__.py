"""`fanshot run`: a table of the user's own prompts, with one reply to each.

Read `task` first, which has the options. The other modules fall into three groups:

- From a table to items: `table` and `row` read the prompts. `batch_input` and `responses_input` read the lines of an
  OpenAI batch file.
- Scoring with `--gold`: `scoring` is the study. It finds a reply's answer by `reading`, and judges it by `comparing`.
  `votes` computes the figures, for which `questions` pairs the rows of two runs, and `accuracy` shows them.
- Advice: `reordering` looks for an order of a prompt's parts that would share a longer prefix.
"""
