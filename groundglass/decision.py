"""Why an answer that is in distribution may still need review."""

from groundglass.prediction import Reason, Verification
from groundglass.probes.risk import threshold
from groundglass.probes.scores import Probes
from groundglass.settings import Settings


def consistency_threshold(probes: Probes | None, verification: Verification | None, settings: Settings) -> float | None:
    """None if the probes' held-out answers are too few, or too often inconsistent, to bound the risk."""
    mode = verification.mode if verification else "none"
    if mode == "full":
        # The probability is then the label itself.
        return 0.5
    if not probes or not probes.calibration:
        return None
    return threshold(probes.calibration, mode, settings.risk, settings.risk_confidence)


def doubts(consistency: float | None, mirage: float | None, least: float | None, cut_off: bool) -> list[Reason]:
    """Null scores come with a reason of their own."""
    holds: dict[Reason, bool] = {
        "below_threshold": consistency is not None and least is not None and consistency <= least,
        "no_threshold": consistency is not None and least is None,
        # A mirage is often very stable, so its consistency says nothing in its favour.
        "mirage": mirage is not None and mirage >= 0.5,
        "cut_off": cut_off,
    }
    return [reason for reason in holds if holds[reason]]
