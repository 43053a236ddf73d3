"""Studies as commands: how one is declared and turned into a run spec, and the two that are built in."""
