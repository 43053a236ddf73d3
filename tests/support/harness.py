"""Small tasks for lm-eval, a tiny model with a SentencePiece tokenizer, and comparing two evaluations."""

import json
import os

import pytest
from models import save_tiny

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # `datasets` would report each data set that it opens.

_FACTS = [
    ("What melts in the sun?", ["ice", "a stone wall", "ice cream on a plate", "iron"], 0),
    ("How many legs has a spider?", ["1", "10", "8", "8"], 2),
    ("Which city lies in Peru?", ["Zürich", "Lima", "東京", "São Paulo"], 1),
    ("What do bees make?", ["silk and paper", "silk", "nothing at all", "honey"], 3),
    ("Which word ends a line?", ["an <s>", "</s>", "the last", "<|endoftext|>"], 2),
    ("What follows Monday? ", ["Tuesday", "Sunday, and then Monday again", "noon", "March"], 0),
]
_TEXTS = [
    "A short line.",
    " It begins with a space, and ends with a break.\n",
    "The river rose through the night, and by morning the lower field was a lake. " * 18,
    "",
]
_LETTERS = "{{question}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nD. {{options[3]}}\nAnswer:"
_CHOICE_METRICS = [{"metric": "acc"}, {"metric": "acc_norm"}]
_GENERATING = {
    "output_type": "generate_until",
    "doc_to_text": "Q: {{question}}\nA:",
    "doc_to_target": "{{options[answer]}}",
    "num_fewshot": 2,
    "metric_list": [{"metric": "exact_match"}],
}
TASKS = {
    "letters": {
        "output_type": "multiple_choice",
        "description": "Some questions, with their answers.\n\n",
        "doc_to_text": _LETTERS,
        "doc_to_choice": ["A", "B", "C", "D"],
        "doc_to_target": "answer",
        "num_fewshot": 1,
        "metric_list": _CHOICE_METRICS,
    },
    "sentences": {  # The mutual information needs each option after an empty context.
        "output_type": "multiple_choice",
        "doc_to_text": "Q: {{question}}",
        "doc_to_choice": "options",
        "doc_to_target": "answer",
        "num_fewshot": 2,
        "metric_list": [*_CHOICE_METRICS, {"metric": "acc_mutual_info"}],
    },
    "last_word": {
        "output_type": "loglikelihood",
        "doc_to_text": "{{question}} One, two, one, two, one",
        "doc_to_target": "{{', two' if answer else ' or more'}}",
        "metric_list": [{"metric": "acc"}, {"metric": "perplexity"}],
    },
    "rolling": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metric_list": [{"metric": "byte_perplexity"}, {"metric": "word_perplexity"}],
    },
    "writing": {**_GENERATING, "generation_kwargs": {"until": ["\n\n", "Q:", "e "], "max_gen_toks": 12}},
    "drawing": {**_GENERATING, "repeats": 3, "generation_kwargs": {"temperature": 1, "max_gen_toks": 6}},
}
GREEDY_TASKS = [name for name in TASKS if name != "drawing"]
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}"
)


def write_tasks(folder):
    """Write the tasks and their data, and return the folder for `--include_path`."""
    folder.mkdir(parents=True, exist_ok=True)
    questions = [{"question": question, "options": options, "answer": answer} for question, options, answer in _FACTS]
    for name, rows in (("questions", questions), ("texts", [{"text": text} for text in _TEXTS])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    for name, task in TASKS.items():
        data = folder / ("texts.jsonl" if name == "rolling" else "questions.jsonl")
        files = {"test": str(data), "dev": str(data)}
        source = {"dataset_path": "json", "dataset_kwargs": {"data_files": files, "cache_dir": str(folder / "cache")}}
        splits = {"test_split": "test", "fewshot_split": "dev", "fewshot_config": {"sampler": "first_n"}}
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **source, **splits, **task}))
    return folder


def save_sentencepiece_model(folder, more_texts=(), *, vocabulary=300, context=256):
    """Save a tiny Llama whose tokenizer adds a BOS, marks spaces as Llama 2's does, and has a chat template."""
    from tokenizers import SentencePieceBPETokenizer
    from transformers import GenerationConfig, LlamaTokenizer

    corpus = [*_TEXTS, *more_texts, *(" ".join([question, *options]) for question, options, _ in _FACTS)]
    corpus.append("Q: A: Answer: [user] [assistant] [system] B. C. D. One, two, or more <s> <|endoftext|>")
    trained = SentencePieceBPETokenizer()
    trained.train_from_iterator(corpus, vocabulary, 1, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    pieces = json.loads(trained.to_str())["model"]
    tokenizer = LlamaTokenizer(vocab=pieces["vocab"], merges=list(map(tuple, pieces["merges"])))
    tokenizer.add_bos_token = True
    tokenizer.chat_template = _CHAT_TEMPLATE

    save_tiny(folder, model_type="llama", vocab_size=vocabulary, max_position_embeddings=context)
    for made_up_file in folder.glob("*token*"):
        made_up_file.unlink()
    tokenizer.save_pretrained(folder)
    GenerationConfig(eos_token_id=tokenizer.eos_token_id, repetition_penalty=1.2).save_pretrained(folder)
    return folder


def evaluate(model, tasks_folder, tasks=GREEDY_TASKS, **options):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=str(tasks_folder), include_defaults=False)
    return simple_evaluate(model, tasks=list(tasks), task_manager=manager, bootstrap_iters=0, **options)


def assert_same_evaluation(ours, theirs):
    """Check that each log-likelihood is within 1e-3, and that each text, truth value and metric is equal."""
    assert ours["samples"].keys() == theirs["samples"].keys()
    for task, samples in theirs["samples"].items():
        for own, their in zip(ours["samples"][task], samples, strict=True):
            assert own["arguments"] == their["arguments"]
            assert list(leaves(own["resps"])) == pytest.approx(list(leaves(their["resps"])), abs=1e-3), task
        assert _metrics(ours, task) == pytest.approx(_metrics(theirs, task), rel=1e-4)


def _metrics(evaluation, task):
    return {name: value for name, value in evaluation["results"][task].items() if not isinstance(value, str)}


def leaves(nested):
    if not isinstance(nested, list | tuple):
        yield nested
        return
    for part in nested:
        yield from leaves(part)
