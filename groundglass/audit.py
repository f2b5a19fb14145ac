"""Labels requests that were served, as a build would, and sets the probes' scores beside the labels."""

from collections.abc import Sequence

from groundglass.conversation import Conversation
from groundglass.decision import consistency_threshold, doubts
from groundglass.engine.request import Work
from groundglass.images import decode_image
from groundglass.images.perturbations import Strengths
from groundglass.labeller import Labeller
from groundglass.monitor import Monitor
from groundglass.probes.features import candidate_features, extract_features, sites_of
from groundglass.records.audits import Audit, Lesson
from groundglass.records.record import Waiting


def auditing(monitor: Monitor, requests: Sequence[Waiting]) -> Work[list[tuple[Audit, Lesson]]]:
    """Of requests about the same images."""
    bundle, engine = monitor.bundle, monitor.engine
    probes = bundle.probes if bundle else None
    names = sorted({*candidate_features(engine.layers), *(probes.feature_names if probes else ())})
    labeller = Labeller(engine, sites_of(names), Strengths(), monitor.judge)
    questions = list(dict.fromkeys(request.question for request in requests))
    observed = yield from labeller.observing(list(map(decode_image, requests[0].pngs)), questions)
    least, audits = consistency_threshold(probes, None, monitor.settings), []
    for request in requests:
        seen, generation = observed[questions.index(request.question)]
        features = extract_features(request.question, generation)
        consistency, mirage, accepted = None, None, False
        if probes:
            consistency, mirage, _, departures = probes.read(features)
            departures += Conversation.of(request.question, len(request.pngs)).departures
            accepted = not departures + doubts(consistency, mirage, least, generation.finish_reason == "length")
        audit = Audit(
            id=request.id,
            app=request.app,
            image=request.image,
            probe_version=bundle.manifest.version if bundle else None,
            consistency_probability=consistency,
            mirage_score=mirage,
            accepted=accepted,
            consistent=seen.consistent,
            mirage=seen.mirage,
        )
        audits.append((audit, Lesson(request.id, request.image, seen.labels(), features)))
    return audits
