"""The pieces of a report that every study shares: the page, tables, figures, usage and the reply browser."""
