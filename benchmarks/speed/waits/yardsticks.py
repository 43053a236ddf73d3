"""The plain programs that fanshot is timed beside. Each does the least that its job takes, and none uses fanshot.

Each imports what it needs itself, since the imports count toward its time when it stands beside a command.
"""

import csv
import hashlib
import json
import os
from importlib import import_module
from pathlib import Path

from .stopwatch import stopwatch

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_STORED_RESULTS = "done/results.parquet"
_NEAREST = 8
_ROWS_AT_ONCE = 1024


def import_only(module: str) -> None:
    """Import one library."""
    with stopwatch():
        import_module(module)


def store_replies() -> None:
    """Hash each prompt, log a reply to it as JSON, sync the log once, and write the rows as Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pa.array([])  # Arrow loads more of itself at its first conversion.
    with stopwatch():
        prefix = Path("prefix.txt").read_text()
        rows = read_csv("prompts.csv")
        with Path("replies.jsonl").open("w") as log:
            for row in rows:
                row["key"] = hashlib.sha256((prefix + row["prompt"]).encode()).hexdigest()
                row["text"] = "Yes"
                log.write(json.dumps(row) + "\n")
            log.flush()
            os.fsync(log.fileno())
        pq.write_table(pa.Table.from_pylist(rows), "replies.parquet")


def read_results() -> None:
    """Read a finished run's results.parquet, and count its rows by status."""
    import pyarrow.parquet as pq

    with stopwatch():
        pq.ParquetFile(_STORED_RESULTS).read()["status"].value_counts()


def convert_results(suffix: str) -> None:
    """Convert a finished run's results.parquet with pandas."""
    pandas = import_module("pandas")

    with stopwatch():
        frame = pandas.read_parquet(_STORED_RESULTS)
        if suffix == "csv":
            frame.to_csv("plain.csv")
        elif suffix == "jsonl":
            frame.to_json("plain.jsonl", orient="records", lines=True)
        elif suffix == "xlsx":
            frame.to_excel("plain.xlsx", engine="openpyxl")
        else:
            frame.to_parquet("plain.parquet")


def classify() -> None:
    """Fit one linear SVM on TF-IDF features like fanshot's, and find each input's label and its nearest examples."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    with stopwatch():
        examples = read_csv("examples.csv")
        texts = [row["text"] for row in read_csv("inputs.csv")]
        vectorizer = make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        example_vectors = vectorizer.fit_transform([row["text"] for row in examples])
        classifier = LinearSVC().fit(example_vectors, [row["label"] for row in examples])

        for start in range(0, len(texts), _ROWS_AT_ONCE):
            vectors = vectorizer.transform(texts[start : start + _ROWS_AT_ONCE])
            classifier.predict(vectors)
            (vectors @ example_vectors.T).toarray().argpartition(-_NEAREST, axis=1)


def embed() -> None:
    """Embed the prompts with sentence-transformers, once its model is loaded and warm."""
    model = import_module("sentence_transformers").SentenceTransformer(EMBEDDER)
    model.encode(["Warm up."])
    texts = [row["prompt"] for row in read_csv("prompts.csv")]
    with stopwatch():
        model.encode(texts)


def read_csv(path: str) -> list[dict[str, str]]:
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))
