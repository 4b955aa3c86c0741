"""Reports, nodes and changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _columns(kind: Any, *names: str) -> list[Any]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "reports",
        sa.Column("id", sa.Text, primary_key=True),
        *_columns(sa.Text, "node", "mode", "verdict", "problem", "gauges"),
        *_columns(sa.Double, "created", "received"),
        *_columns(sa.Boolean, "at_change"),
        *_columns(sa.LargeBinary, "body"),
    )
    op.create_index("reports_by_node", "reports", ["mode", "node", "created"])
    op.create_table(
        "nodes",
        sa.Column("name", sa.Text, primary_key=True),
        *_columns(sa.Double, "since", "created", "received"),
        *_columns(sa.Text, "state", "report_id", "problem", "kind", "model", "tags", "causes", "traits", "readings"),
    )
    op.create_table(
        "changes",
        sa.Column("id", sa.Integer, primary_key=True),
        *_columns(sa.Text, "node", "old", "new", "problem", "report_id", "previous_id"),
        *_columns(sa.Double, "at"),
        sa.Column("notify_at", sa.Double),
    )
    op.create_index("changes_by_node", "changes", ["node", "id"])
    op.create_index("changes_to_notify", "changes", ["notify_at"])
