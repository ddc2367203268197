"""A module whose import never ends."""

import multiprocessing


def count_words(text):
    return len(text.split())


def build_vocabulary():
    return multiprocessing.get_context("fork").Pool(1).map(count_words, ["a b"])


VOCABULARY = build_vocabulary()
