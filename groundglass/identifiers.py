"""Ids that sort by time (UUID version 7), so that one index serves paging, time filters and expiry."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def least_id_at(moment: datetime) -> UUID:
    """A time without a zone is in UTC."""
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return UUID(int=max(0, since // _MILLISECOND) << 80)


def time_of(identifier: UUID) -> datetime:
    return _EPOCH + (identifier.int >> 80) * _MILLISECOND
