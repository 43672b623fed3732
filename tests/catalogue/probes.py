"""Probes and t-SNE."""

import numpy as np

from . import Features, Labels, call, entry


def initials(d, n_classes=3):
    return np.array(list("abcdef"))[[ord(word[0].lower()) % n_classes for word in d.words]]


def probed(d, **options):
    return call(Features(d.features), Labels(initials(d)), **d.if_tiny(folds=2), **options)


entry("regression.probe", probed)
entry("regression.probe", lambda d: probed(d, groups=Labels(d.words)), variant="groups")
entry("regression.probe", lambda d: probed(d, n_components=None), variant="no PCA")
entry(
    "regression.probe_layers",
    lambda d: call(
        {0: Features(d.features), 1: Features(d.noise(*d.features.shape))},
        {"initial": Labels(initials(d)), "parity": Labels(initials(d, 2))},
        **d.if_tiny(folds=2),
    ),
)
entry(
    "stats.tsne",
    lambda d: call(Features(d.features), perplexity=min(50, d.n_words // 4)),
    tiny=4,
    small=30,
    note="Barnes-Hut t-SNE takes time in proportion to n log n.",
    excuse={"features transposed": "No other argument has a number of rows to compare."},
)
