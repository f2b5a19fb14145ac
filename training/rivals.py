"""What the probes have to beat. Each rival is fitted on the same images as they are, and gives a logit per row."""

from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from groundglass.engine.sites import Pooling
from groundglass.probes.features import OUTPUT_STATISTICS
from groundglass.probes.metrics import PAPER, TEXT_ONLY
from training.measures import auroc
from training.table import Column, Table

# The consistency paper fixes its penalty. The mirage paper sweeps four, and weighs the classes equally.
_PAPERS: dict[str, tuple[Pooling, list[dict[str, object]]]] = {
    "consistency": (Pooling.LAST_PROMPT, [{"C": 0.01, "l1_ratio": 1, "solver": "liblinear", "random_state": 0}]),
    "mirage": (Pooling.ANSWER_MEAN, [{"C": c, "class_weight": "balanced"} for c in (1e-3, 1e-2, 1e-1, 1)]),
}


def rival_logits(score: str, training: Table, test: Table) -> Iterator[tuple[str, Column]]:
    training = training.labelled(score)
    yield PAPER, _papers_probe(score, training, test)
    yield TEXT_ONLY, _naive_bayes(score, training, test)


def best_statistic(score: str, rows: Table) -> Column:
    """The output statistic, in the direction, that ranks these very rows best: hindsight favours the rival."""
    signed: list[Column] = [
        sign * rows.features[name][:, 0].astype(float) for name in OUTPUT_STATISTICS for sign in (1, -1)
    ]
    return signed[int(np.nan_to_num([auroc(rows.labels[score], column) for column in signed]).argmax())]


def _papers_probe(score: str, training: Table, test: Table) -> Column:
    """Logistic regression on one layer's residual stream. The layer is chosen on a fifth of the training images."""
    pooling, settings = _PAPERS[score]

    def logits(site: str, setting: dict[str, object], known: Table, asked: Table) -> Column:
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, **setting))
        model.fit(known.features[site], known.labels[score])
        return np.asarray(model.decision_function(asked.features[site]))

    y = training.labels[score]
    # Where a class is rare, the fold with the most of it that still leaves some to train on.
    usable = [rows for rows in training.validation_folds() if len(set(y[~rows])) == 2]
    validation = max(usable, key=lambda rows: min(y[rows].sum(), (1 - y[rows]).sum()))
    known, asked = training[~validation], training[validation]
    candidates = [(site, setting) for site in training.features if site.endswith(pooling) for setting in settings]
    aurocs = [auroc(y[validation], logits(*candidate, known, asked)) for candidate in candidates]
    return logits(*candidates[np.nan_to_num(aurocs).argmax()], training, test)


def _naive_bayes(score: str, training: Table, test: Table) -> Column:
    """The mirage paper's control, on the words and word pairs of the reply. Ours sees the question as well."""
    words = CountVectorizer(ngram_range=(1, 2), binary=True, token_pattern=r"\w+|[^\w\s]")
    model = make_pipeline(words, MultinomialNB(alpha=1)).fit(training.texts, training.labels[score])
    negative, positive = model.predict_log_proba(test.texts).T
    return np.asarray(positive - negative)
