"""The real chat templates that trl ships, and tiny models that use them."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
TEMPLATES = sorted(FOLDER.glob("*.jinja"))
MARKUP = re.compile(r"<[|\uff5c/]?[A-Za-z\u2581_:/]+[|\uff5c]?>|\[/?[A-Z_]{3,}\]")


def template(name):
    """Return the source of one of the templates."""
    return (FOLDER / f"{name}.jinja").read_text()


def tokenizer_for(source):
    """Return a byte-level tokenizer with this template, and a special token for each piece of markup in it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<s>", "</s>", *MARKUP.findall(source)}))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source)


def with_template(model, folder, name):
    """Copy a model to `folder`, give the copy one of the real templates, and return the folder."""
    shutil.copytree(model, folder)
    (folder / "chat_template.jinja").write_text(template(name))
    return folder


def function(name, parameters):
    """Return a tool's definition, in OpenAI's form."""
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}
