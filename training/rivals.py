"""What the probes have to beat. Each rival is fitted on the same images as they are, and gives a logit per row."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from groundglass.engine.sites import Pooling
from groundglass.probes.features import OUTPUT_STATISTICS
from groundglass.probes.measures import Column, auroc
from groundglass.probes.metrics import PAPER, TEXT_ONLY
from training.families import fit_family
from training.table import Table

# Where each paper reads the residual stream, and its main probe.
PAPERS = {"consistency": (Pooling.LAST_PROMPT, "linear"), "mirage": (Pooling.ANSWER_MEAN, "logistic")}


def rival_logits(score: str, training: Table, test: Table) -> Iterator[tuple[str, Column]]:
    training, (pooling, family) = training.labelled(score), PAPERS[score]
    sites = [name for name in training.features if name.startswith("residual") and name.endswith(pooling)]
    yield PAPER, fit_family(family, training, score, sites).logit(test.features)
    # Audits keep no text.
    yield TEXT_ONLY, naive_bayes(training, score)(test) if all(training.texts) else np.full(len(test), np.nan)


def best_statistic(score: str, rows: Table) -> Column:
    """The output statistic, in the direction, that ranks these very rows best: hindsight favours the rival."""
    signed: list[Column] = [
        sign * rows.features[name][:, 0].astype(float) for name in OUTPUT_STATISTICS for sign in (1, -1)
    ]
    return signed[int(np.nan_to_num([auroc(rows.labels[score], column) for column in signed]).argmax())]


def naive_bayes(training: Table, label: str) -> Callable[[Table], Column]:
    """The mirage paper's control: which words and word pairs a text has, with one added to every count."""
    y = training.labels[label]
    words = CountVectorizer(ngram_range=(1, 2), binary=True, token_pattern=r"\w+|[^\w\s]")
    priors = (np.bincount(y.astype(int), minlength=2) + 1) / (len(y) + 2)
    model = make_pipeline(words, MultinomialNB(alpha=1, class_prior=priors)).fit(training.texts, y)
    return lambda test: np.diff(model.predict_log_proba(test.texts))[:, 0]
