"""Operators on text and categories, beyond what the node tests cover."""

import numpy as np
import pytest
from onnx import TensorProto

import oarlock
from single_node import Node, integers, normal, strings

ML = {"domain": "ai.onnx.ml"}


def test_numbers_become_text():
    floats = np.float32([0.1, -2, 1e20, np.nan, -np.inf])
    to_text = {"to": TensorProto.STRING}
    Node("Cast", floats, **to_text).gives(strings(["0.1", "-2", "1e+20", "NaN", "-INF"]))
    Node("Cast", np.uint64([2**64 - 1]), **to_text).gives(strings([str(2**64 - 1)]))
    exact = normal(50, dtype=np.float64)
    Node("Cast", Node("Cast", exact, **to_text).run()[0], to=TensorProto.DOUBLE).gives(exact)


def test_text_becomes_numbers():
    text = strings(["+INF", "-inf", "nan", "1E-2", " 3 ", "1e999"])
    expected = np.float32([np.inf, -np.inf, np.nan, 0.01, 3, np.inf])
    Node("Cast", text, to=TensorProto.FLOAT).gives(expected)
    Node("Cast", strings([str(2**62 + 1), "-100.5"]), to=TensorProto.INT64).gives([2**62 + 1, -100])
    for bad in ("", "3 oars"):
        Node("Cast", strings([bad]), to=TensorProto.FLOAT).fails("not a number", oarlock.InputError)


def test_concat_broadcasts():
    joined = strings([["aé", "a"], ["é", ""]])
    Node("StringConcat", strings([["a"], [""]]), strings(["é", ""])).gives(joined)


@pytest.mark.parametrize("delimiter", ["", " ", "ab"])
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 0}, {"maxsplit": 1}])
def test_split(delimiter, limit):
    text = strings([[" a\tb  abab ", ""], ["  ", "cabc"]])
    Node("StringSplit", text, delimiter=delimiter, outputs=2, **limit).matches_reference()


def test_normalizer():
    words = strings([["École", "ÉTÉ", "", "Мир😀"]])
    upper = {"case_change_action": "UPPER", "stopwords": ["été", "zz", "été"]}
    Node("StringNormalizer", words, **upper).gives(strings([["ÉCOLE", "", "МИР😀"]]))
    Node("StringNormalizer", words, stopwords=["été"], is_case_sensitive=1).gives(words)
    Node("StringNormalizer", words[0, 1:2], **upper).gives(strings([""]))
    Node("StringNormalizer", words.T).fails(r"\[1, C\]|reshape")


def test_regex_takes_linear_time_and_no_stack():
    text = strings(["a" * 1_000_000, "a" * 1_000_000 + "b", "é"])
    Node("RegexFullMatch", text, pattern=r"(a*)*|\pL").gives([True, False, True])
    Node("RegexFullMatch", text, pattern="(" * 100_000).fails("not valid", oarlock.ModelError)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(
    ("shortest", "longest", "skip"), [(1, 3, 0), (2, 3, 2), (1, 1, 5), (3, 3, 99)]
)
def test_tf_idf(mode, shortest, longest, skip):
    pool, tokens = [2, 0, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1], integers(0, 4, (3, 30))
    attributes = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "max_skip_count": skip,
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [3, 0, 6, 1, 2, 5, 4],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
        "opset": 9,
    }
    Node("TfIdfVectorizer", tokens, pool_int64s=pool, **attributes).matches_onnxruntime()
    words, text_pool = strings([str(token) for token in tokens[0]]), [str(item) for item in pool]
    Node("TfIdfVectorizer", words, pool_strings=text_pool, **attributes).matches_onnxruntime()


def test_label_encoder():
    table = {"keys_floats": [1.0, np.nan, 1.0], "values_strings": ["old", "nan", "new"]}
    x, labels = np.float32([[np.nan, 1, 2]]), strings([["nan", "new", "_Unused"]])
    Node("LabelEncoder", x, opset=4, **table, **ML).gives(labels)
    first_version = {"classes_strings": ["b", "a"], "opset": 1, **ML}
    Node("LabelEncoder", strings(["a", "c"]), **first_version).gives([1, -1])
    Node("LabelEncoder", [0, 5], **first_version).gives(strings(["b", "_Unused"]))


def test_small_feature_operators():
    Node("Binarizer", [0, 1], threshold=0.5, opset=1, **ML).gives([0, 1])
    Node("ArrayFeatureExtractor", normal(4), [[2], [0]], opset=1, **ML).matches_onnxruntime()
