"""Measures the accuracy of `--dtype int8` for docs/performance.md.

Run it with `make int8-accuracy MMLU=DIR`. DIR holds dev.jsonl and test.jsonl, whose lines have a `question`, a
`subject`, four `choices` and the number of the right one as `answer`.
"""

import json
import math
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch

from fanshot import Request, load, run_prompts

MODEL = "HuggingFaceTB/SmolLM2-360M"
WINDOW_TOKENS = 1024
WINDOWS = 8


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def question_text(row):
    return f"Question: {row['question']}\nAnswer:"


def request_of(row, examples):
    """Return a question after the five examples of its subject.

    The answers' texts are scored, since so small a model picks among their letters no better than chance.
    """
    parts = []
    for example in examples:
        if example["subject"] == row["subject"]:
            parts.append(f"{question_text(example)} {example['choices'][example['answer']]}")
    prompt = "\n\n".join([*parts, question_text(row)])
    return Request(prompt, choices=[f" {choice}" for choice in row["choices"]])


def likeliest(logprobs, choices):
    """Return the number of the choice with the highest log-probability for each of its characters."""
    scores = [logprob / len(choice) for logprob, choice in zip(logprobs, choices, strict=True)]
    return scores.index(max(scores))


@torch.no_grad()
def perplexity(backend, tests):
    """Return the perplexity of questions with their right answers, in windows that are spread over the subjects."""
    text = "\n\n".join(f"{row['question']}\n{row['choices'][row['answer']]}" for row in tests)
    tokens = torch.tensor(backend.tokenizer.native(text)["input_ids"])
    model = backend.load_weights()
    losses = []
    for part in tokens.chunk(WINDOWS):
        window = part[None, :WINDOW_TOKENS]
        losses.append(float(model(window, labels=window, use_cache=False).loss))
    return math.exp(mean(losses))


def main(folder):
    examples = read(folder / "dev.jsonl")
    tests = read(folder / "test.jsonl")
    requests = [request_of(row, examples) for row in tests]

    answers = {}
    for dtype in ("float32", "int8"):
        backend = load(f"hf:{MODEL}", dtype=dtype, raw=True)
        with TemporaryDirectory() as out:
            table = run_prompts(backend, requests, out=out, progress=False)
        answers[dtype] = list(map(likeliest, table["logprobs"].to_pylist(), [row["choices"] for row in tests]))
        accuracy = mean(answer == row["answer"] for answer, row in zip(answers[dtype], tests, strict=True))
        print(f"{dtype}: {accuracy:.1%} of {len(tests)} right, perplexity {perplexity(backend, tests):.3f}", flush=True)

    agreement = mean(first == second for first, second in zip(*answers.values(), strict=True))
    print(f"They give the same answer to {agreement:.1%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
