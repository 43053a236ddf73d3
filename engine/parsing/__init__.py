"""From what a model wrote to its answer: reasoning split off, stop strings applied, choices scored."""
