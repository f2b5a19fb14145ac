"""The two papers' own figures, from their tables."""

from training.report.sections import Grid

_SETS = ("POPE", "SEED-Bench", "VQAv2", "GQA")
_BOTH = [f"{model}, {name}" for model in ("Qwen2-VL-7B", "LLaVA-1.5-7B") for name in _SETS]
_QWEN = _BOTH[:4]
_MIRAGE_SETS = ("VQA-RAD", "MMMU-Pro", "MedXpertQA", "All")
_MIRAGE = [f"{model}, {name}" for model in ("Ovis2.5-2B", "Qwen3-VL-32B") for name in _MIRAGE_SETS]


def _grid(caption: str, columns: list[str], rows: dict[str, str]) -> Grid:
    return Grid(caption, columns, {name: cells.split() for name, cells in rows.items()}, published=True)


_LINEAR = "0.950 0.866 0.837 0.802 0.855 0.840 0.789 0.757"
METHODS = _grid(
    "Table 1, AUROC",
    _BOTH,
    {
        "logit": "0.932 0.845 0.743 0.783 0.706 0.772 0.693 0.715",
        "probability": "0.931 0.871 0.838 0.830 0.718 0.849 0.720 0.850",
        "logit margin": "0.928 0.872 0.824 0.813 0.718 0.862 0.706 0.846",
        "probability margin": "0.930 0.872 0.834 0.826 0.718 0.860 0.722 0.865",
        "entropy": "0.933 0.859 0.829 0.816 0.718 0.822 0.701 0.788",
        "linear": _LINEAR,
        "forest": "0.942 0.860 0.829 0.793 0.853 0.865 0.805 0.791",
        "boosting": "0.952 0.872 0.849 0.813 0.853 0.871 0.807 0.789",
    },
)
AGREEMENT = _grid(
    "Table 2, AUROC",
    _BOTH,
    {
        "2 variants": "0.654 0.649 0.693 0.685 0.691 0.666 0.675 0.675",
        "3 variants": "0.748 0.734 0.771 0.764 0.782 0.735 0.752 0.755",
        "5 variants": "0.836 0.826 0.851 0.839 0.877 0.828 0.845 0.837",
        "linear": _LINEAR,
    },
)
THRESHOLDS = _grid(
    "Table 4, AUROC",
    _BOTH,
    {
        "strict": _LINEAR,
        "median": "0.950 0.866 0.837 0.810 0.924 0.840 0.789 0.761",
        "optimal": "0.956 0.871 0.840 0.781 0.872 0.839 0.791 0.751",
    },
)
TOKENS = _grid(
    "Table 5, AUROC",
    _QWEN,
    {
        "last image token": "0.513 0.571 0.558 0.514",
        "second last answer token": "0.945 0.846 0.830 0.784",
        "last query token": "0.950 0.866 0.837 0.802",
    },
)
REPRESENTATIVES = _grid(
    "Table 6, change in AUROC",
    _QWEN,
    {
        "blur": "-0.044 -0.004 -0.008 -0.024",
        "lighting": "-0.008 -0.002 +0.004 -0.006",
        "noise": "-0.004 -0.011 +0.001 +0.000",
        "posterize": "-0.006 -0.003 +0.000 -0.004",
    },
)
_TWO = [_QWEN[0], _QWEN[2]]
PARAPHRASES = _grid(
    "Table 7, AUROC",
    _TWO,
    {
        "trained on image, tested on image": "0.855 0.784",
        "trained on image, tested on both": "0.837 0.729",
        "trained on both, tested on image": "0.762 0.737",
        "trained on both, tested on both": "0.899 0.777",
    },
)
LEFT_OUT = _grid("Section 5, AUROC", [_QWEN[0], _QWEN[3], _BOTH[5]], {"all other sets": "0.946 0.754 0.619"})
CORRECT_ONLY = _grid("Appendix D.4, AUROC", _TWO, {"all answers": "0.950 0.837", "correct answers": "0.946 0.814"})
ACCURACY = _grid("Appendix F.2", _QWEN, {"Pearson": "0.974 0.875 0.964 0.938", "Spearman": "1.000 0.891 0.978 0.936"})
MIRAGE_PROBES = _grid(
    "Table 1, residual stream, accuracy in percent",
    _MIRAGE,
    {
        "logistic, contrastive": "75.0 65.0 68.0 72.2 72.0 57.8 57.2 61.2",
        "mlp, contrastive": "72.2 62.6 64.0 72.8 72.4 59.6 57.4 60.4",
        "concatenated, contrastive": "67.0 58.2 52.0 64.0 67.4 53.4 50.6 57.0",
        "difference, contrastive": "97.4 90.8 71.0 91.8 96.0 79.4 76.2 77.4",
        "logistic, all examples": "68.1 73.1 57.1 71.4 61.4 65.1 63.2 59.0",
        "mlp, all examples": "67.2 75.2 60.0 70.1 73.8 76.4 70.4 72.7",
        "concatenated, all examples": "58.7 64.1 51.4 68.6 70.1 72.9 68.7 70.4",
        "difference, all examples": "98.3 89.0 57.1 92.1 95.8 80.7 76.5 84.4",
    },
)
NAIVE_BAYES = _grid(
    "Table 2, accuracy in percent",
    _MIRAGE,
    {
        "contrastive": "61.9 57.7 66.7 64.9 59.1 54.8 45.5 52.2",
        "all examples": "75.4 81.1 67.5 75.7 77.1 81.5 79.6 72.8",
    },
)
RELIANCE = _grid(
    "Table 4b, Qwen3-VL-32B, accuracy in percent",
    ["tested on image-free", "tested on image-reliant"],
    {"trained on image-free": "60.0 61.4", "trained on image-reliant": "58.2 58.0"},
)
PRIORS = _grid(
    "Table 4a", _MIRAGE[:3], {"mean index": "-0.41 1.20 0.30", "correlation with mirages": "-0.36 -0.23 0.14"}
)
