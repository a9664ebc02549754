"""Decides where the threads of a group must synchronize."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple


class Access(NamedTuple):
    """A read or write of a buffer.

    `is_lane_local` is true if element `i` is accessed by lane `i % group_size` only.
    """

    buffer: Hashable
    is_write: bool
    is_lane_local: bool

    def conflicts_with(self, other: "Access") -> bool:
        return (
            self.buffer is other.buffer
            and (self.is_write or other.is_write)
            and not (self.is_lane_local and other.is_lane_local)
        )


class BarrierTracker:
    """The memory accesses since the last barrier."""

    def __init__(self) -> None:
        self._pending: set[Access] = set()

    def add_accesses(self, accesses: Iterable[Access]) -> bool:
        """Record concurrent `accesses`, and return whether a barrier must precede them."""
        accesses = set(accesses)
        has_conflict = any(new.conflicts_with(old) for new in accesses for old in self._pending)
        self._pending = accesses if has_conflict else self._pending | accesses
        return has_conflict

    def clear_accesses(self) -> bool:
        """Forget all accesses, and return whether a barrier is required to make that valid."""
        has_accesses = bool(self._pending)
        self._pending = set()
        return has_accesses
