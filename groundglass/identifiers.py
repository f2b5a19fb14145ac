"""Ids that sort by time (UUID version 7), so that one index serves paging, time filters and expiry."""

import secrets
from datetime import UTC, datetime, timedelta
from uuid import UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def new_id() -> UUID:
    version_and_variant = 0x7 << 76 | 0b10 << 62
    chance = secrets.randbits(12) << 64 | secrets.randbits(62)
    return UUID(int=least_id_at(datetime.now(UTC)).int | version_and_variant | chance)


def least_id_at(moment: datetime) -> UUID:
    """A time without a zone is in UTC."""
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return UUID(int=max(0, since // _MILLISECOND) << 80)


def time_of(identifier: UUID) -> datetime:
    return _EPOCH + (identifier.int >> 80) * _MILLISECOND
