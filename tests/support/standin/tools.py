"""Tool calls: how an earlier one reads in a prompt, and how a test makes a model call one."""

import json

_MARK = "<call>"
IMAGE = "[image]"


def calling(name, arguments):
    """The answer of a model that calls this function. Each dialect writes it as a call in its own form."""
    return _MARK + json.dumps([name, arguments])


def call_in(output):
    """The function's name and its arguments, if the model made a call and ended it."""
    if output.capped or not (output.text or "").startswith(_MARK):
        return None
    return json.loads(output.text.removeprefix(_MARK))


def spelt(name, arguments):
    """An earlier call as the model reads it."""
    return f"{name}({arguments if isinstance(arguments, str) else json.dumps(arguments)})"
