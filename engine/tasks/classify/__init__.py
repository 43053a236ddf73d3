"""`fanshot classify`: label a table's rows, from labelled examples that become one shared prefix.

A prediction blends the model's own label with what the examples alone say about the text. The modules, in the order in
which a run uses them:

1. Reading the tables: `task` has the options, and `inputs` drives the rest. `examples` and `rows` read the two tables,
   and `labels` knows the labels' spellings.
2. Making the items: `prompter` writes the requests, and `items` adds what the blend will need. That is the `evidence`
   of a TF-IDF classifier and the nearest examples (`lexical`, `character_grams`, `svm`), weighed (`weights`) on
   held-out `folds`.
3. Asking the model: `study` asks each item once, and reads the model's own label.
4. Deriving the predictions: `finishing` fits the `blend`, and fills in the results' columns.
5. Scoring: `scores`, `credit` and `baselines` compute the figures, which `summary` and `report` show.
"""
