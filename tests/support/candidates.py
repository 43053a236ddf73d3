"""The candidates of one agreement puzzle, for the tests that read replies to it."""

OPTIONS = [
    "The key to the drawer and the desk is lost.",
    "The keys to the drawers of the desk are lost.",
    "The key to the drawer is lost.",
    "The key to the drawer of the desk are lost.",
    "The keys to the drawer of the desk are lost.",
    "The keys to the drawers of the desks are lost.",
]
