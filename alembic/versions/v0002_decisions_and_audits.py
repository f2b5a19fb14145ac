"""Decisions, verifications and feedback on predictions, and audits."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for column in (
        sa.Column("decision", sa.Text),
        sa.Column("verification", sa.JSON),
        sa.Column("feedback", sa.JSON),
        sa.Column("reviewed", sa.Boolean, nullable=False, server_default=sa.false()),
    ):
        op.add_column("predictions", column)
    for names in (["app", "decision", "reviewed"], ["decision", "reviewed"], ["decision"], ["reviewed"]):
        op.create_index(f"predictions_by_{'_'.join(names)}", "predictions", [*names, "id"])
    op.create_table(
        "audits",
        sa.Column("id", sa.Uuid, sa.ForeignKey("predictions.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("image", sa.Text, nullable=False),
        sa.Column("finished", sa.Boolean, nullable=False),
        sa.Column("claimed_until", sa.Double),
        sa.Column("probe_version", sa.Text),
        sa.Column("consistency_probability", sa.Double),
        sa.Column("mirage_score", sa.Double),
        sa.Column("accepted", sa.Boolean),
        sa.Column("consistent", sa.Boolean),
        sa.Column("mirage", sa.Boolean),
        sa.Column("labels", sa.JSON),
        sa.Column("features", sa.LargeBinary),
    )
    op.create_index("audits_by_target_finished", "audits", ["target", "finished", "id"])
