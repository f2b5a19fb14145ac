"""Predictions, their images, and deletions."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "predictions",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("probe_version", sa.Text, nullable=False),
        sa.Column("consistency_probability", sa.Double),
        sa.Column("mirage_score", sa.Double),
        sa.Column("in_distribution", sa.Boolean, nullable=False),
        sa.Column("low_consistency", sa.Boolean, nullable=False),
        sa.Column("mirage", sa.Boolean, nullable=False),
        sa.Column("cached", sa.Boolean, nullable=False),
        sa.Column("images_kept", sa.Integer, nullable=False),
        sa.Column("style", sa.Text, nullable=False),
        sa.Column("finish_reason", sa.Text, nullable=False),
        sa.Column("image_hash", sa.Text),
        sa.Column("cache_key", sa.Text),
        sa.Column("reasons", sa.JSON),
        sa.Column("image", sa.JSON),
        sa.Column("image_hashes", sa.JSON),
        sa.Column("timings_ms", sa.JSON),
        sa.Column("user", sa.Text),
        sa.Column("question", sa.Text),
        sa.Column("options", sa.JSON),
        sa.Column("answer", sa.Text),
        sa.Column("earlier_messages", sa.JSON),
    )
    for name in ("app", "probe_version", "image_hash", "in_distribution", "low_consistency", "mirage"):
        op.create_index(f"predictions_by_{name}", "predictions", [name, "id"])
    for flag in ("in_distribution", "low_consistency", "mirage"):
        op.create_index(f"predictions_by_app_{flag}", "predictions", ["app", flag, "id"])
    op.create_table(
        "images",
        sa.Column("prediction_id", sa.Uuid, sa.ForeignKey("predictions.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("png", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "deletions",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("record_id", sa.Uuid, nullable=False, index=True),
        sa.Column("cache_key", sa.Text),
        sa.Column("image_hashes", sa.JSON),
    )
