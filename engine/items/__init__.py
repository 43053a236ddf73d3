"""A job's items, held compactly so that millions of them fit in memory.

An item's conversation is cut into spans: the prefixes that it shares with other items, and then its own tail. Read
the modules in this order:

1. `table`: `ItemTable`, which holds each shared prefix once.
2. `building`: collects items into the rows of such a table.
3. `spans`: keeps the text of prefixes and tails in a scratch file.
4. `prefixes`: finds the prefixes that prompts share without declaring them.
5. `draws`: keeps equal prompts apart when they are sampled.
6. `shards`: divides the items among processes.
7. `sample`: picks a few items from which the cost of all can be estimated.
"""
