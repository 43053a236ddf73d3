"""Running lm-eval's own command line, with a fanshot model in the place of one of lm-eval's."""

import argparse
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lm_eval.__main__ import cli_evaluate
from lm_eval.api.model import LM
from lm_eval.api.registry import model_registry
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.utils import simple_parse_args_string

from ...engine import UsageError

_REGISTERED_NAME = "fanshot"


def run_lm_eval(words: Sequence[str], name: str, make_model: Callable[[Mapping[str, Any]], LM]) -> None:
    """Carry out `lm-eval run` with these arguments.

    Args:
        words: The arguments.
        name: The model's name, after which lm-eval names its folder of results.
        make_model: Is given the user's `--model_args`, and returns the model.
    """
    model_args = {**_configured_model_args(words), "pretrained": name}

    class Factory(LM):
        @classmethod
        def create_from_arg_obj(cls, arg_dict: Mapping[str, Any], additional_config: Any = None) -> LM:
            arguments = dict(arg_dict)
            arguments.pop("trust_remote_code", None)  # lm-eval copies its flag here, which is meant for data sets.
            if arguments.pop("pretrained") != name:
                raise UsageError("--model names the model; leave pretrained out of --model_args.")
            return make_model(arguments)

    model_registry.register(_REGISTERED_NAME, target=Factory)
    if words and words[0] == "run":
        words = words[1:]
    sys.argv = ["lm-eval", "run", "--model", _REGISTERED_NAME, "--model_args", json.dumps(model_args), *words]
    try:
        cli_evaluate()
    except ValueError as error:  # That is how it refuses an unknown task, or more examples than a task has.
        raise UsageError(f"lm-eval has stopped: {error}") from error


def _configured_model_args(words: Sequence[str]) -> dict[str, Any]:
    """Return the `model_args` of any `--config` file, which those on the command line would replace as a whole.

    Raises:
        UsageError: The words name a model or a device, which lm-eval would pass on to no effect.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C")
    parser.add_argument("--model", "-M")
    parser.add_argument("--device")
    given, _ = parser.parse_known_args(words)
    for name in ("model", "device"):
        if getattr(given, name):
            raise UsageError(f"--{name} is fanshot's option here; give it before the --.")

    if given.config is None:
        return {}
    model_args = EvaluatorConfig.load_yaml_config(given.config).get("model_args") or {}
    if isinstance(model_args, str):
        model_args = simple_parse_args_string(model_args)
    return dict(model_args)
