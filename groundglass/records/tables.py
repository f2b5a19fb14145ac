"""The database's tables as they are now. Every change needs a migration in `alembic/versions/`."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    Uuid,
    false,
)

metadata = MetaData()

_FLAGS = ("in_distribution", "low_consistency", "mirage")
FILTERS = ("image_hash", "probe_version", "app", "decision", "reviewed", *_FLAGS)
# In the order in which a listing prefers them. Each ends in the id, so that a page costs the same in any size of table.
INDEXES = [
    ("image_hash",),
    ("probe_version",),
    ("app", "decision", "reviewed"),
    ("decision", "reviewed"),
    ("reviewed",),
    *(("app", flag) for flag in _FLAGS),
    *((flag,) for flag in _FLAGS),
    ("decision",),
    ("app",),
]

predictions = Table(
    "predictions",
    metadata,
    Column("id", Uuid, primary_key=True),
    *(
        Column(name, Text, nullable=False)
        for name in ("app", "request_id", "style", "finish_reason", "model", "probe_version")
    ),
    *(Column(name, Text) for name in ("user", "question", "answer", "image_hash", "cache_key")),
    *(Column(name, Double) for name in ("consistency_probability", "mirage_score")),
    *(Column(name, Boolean, nullable=False) for name in ("in_distribution", "low_consistency", "mirage", "cached")),
    *(Column(name, JSON) for name in ("options", "earlier_messages", "reasons", "image", "image_hashes", "timings_ms")),
    Column("images_kept", Integer, nullable=False),
    Column("decision", Text),
    *(Column(name, JSON) for name in ("verification", "feedback")),
    Column("reviewed", Boolean, nullable=False, server_default=false()),
    *(Index(f"predictions_by_{'_'.join(names)}", *names, "id") for names in INDEXES),
)

images = Table(
    "images",
    metadata,
    Column("prediction_id", Uuid, ForeignKey("predictions.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("png", LargeBinary, nullable=False),
)

audits = Table(
    "audits",
    metadata,
    Column("id", Uuid, ForeignKey("predictions.id", ondelete="CASCADE"), primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("app", "target", "image")),
    Column("finished", Boolean, nullable=False),
    *(Column(name, Double) for name in ("claimed_until", "consistency_probability", "mirage_score")),
    Column("probe_version", Text),
    *(Column(name, Boolean) for name in ("accepted", "consistent", "mirage")),
    Column("labels", JSON),
    Column("features", LargeBinary),
    Index("audits_by_target_finished", "target", "finished", "id"),
)

deletions = Table(
    "deletions",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("record_id", Uuid, nullable=False, index=True),
    Column("cache_key", Text),
    Column("image_hashes", JSON),
)
