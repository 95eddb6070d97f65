"""Adds a MiniLM embedding to every row of Parquet data, on this machine or a Ray cluster.

RAY_ADDRESS names the cluster. Its nodes need oarlock[ray] and tokenizers, and must be able to read
the source and write the target; only this process reads the model.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from tokenizers import Tokenizer

import oarlock.ray
from hub import download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
Columns = Mapping[str, Any]


class Embedder(oarlock.ray.Predictor):
    def __init__(self, model: oarlock.ray.SharedModel, vocabulary: str, column: str) -> None:
        super().__init__(model)
        self.tokenizer = Tokenizer.from_str(vocabulary).compile()
        self.column = column

    def preprocess(self, batch: Columns) -> Columns:
        rows = [self.tokenizer.encode(text or "", padding=None).ids for text in batch[self.column]]
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def postprocess(self, results: Columns, feeds: Columns, batch: Columns) -> Columns:
        mask = feeds["attention_mask"][..., None].astype(np.float32)
        vectors = (results["last_hidden_state"] * mask).sum(axis=1)
        return {"embedding": vectors / np.linalg.norm(vectors, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Parquet file, or a folder or bucket of them")
    parser.add_argument("target", help="the folder to write")
    parser.add_argument("--column", default="text", help="the column to embed")
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    vocabulary = Tokenizer.from_file(download(REPOSITORY, "tokenizer.json")).to_str()
    path = download(REPOSITORY, "onnx/model.onnx")
    ray.init(include_dashboard=False)
    ray.data.read_parquet(args.source).map_batches(
        Embedder,
        fn_constructor_args=[oarlock.ray.share(path), vocabulary, args.column],
        batch_size=args.batch_size,
        num_cpus=args.cpus,
    ).write_parquet(args.target)


if __name__ == "__main__":
    main()
