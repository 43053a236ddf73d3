"""The command line: options, the live display and printing. What a command does is in the engine."""
