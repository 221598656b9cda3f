"""A run's steers, and how far each has come. No I/O happens here."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from acp_broker.contract.errors import Refused
from acp_broker.contract.run import Delivery
from acp_broker.contract.task import SteerMode

MIN_INTERVAL = 2
_MAX_STEERS = 1000


@dataclass(slots=True, eq=False)
class Steer:
    text: str
    mode: SteerMode
    delivery: Delivery


class Steering:
    """A steer waits, then is handed to the agent, and counts as arrived only once the model has replied after it."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.all: list[Steer] = []
        self.waiting: list[Steer] = []
        self.handed_over: list[Steer] = []
        self.is_closed = False
        self._unconfirmed: list[tuple[Steer, int]] = []
        self._last_delivery = float("-inf")
        self._on_change = on_change

    @property
    def urgent(self) -> list[Steer]:
        return [steer for steer in self.waiting if steer.mode != "queue"]

    @property
    def pause(self) -> float:
        """Seconds until the next delivery is due."""
        return max(self._last_delivery + MIN_INTERVAL - time.monotonic(), 0)

    def add(self, text: str, mode: SteerMode, *, has_begun: bool) -> Steer:
        if len(self.all) >= _MAX_STEERS:
            raise Refused(f"This run has had its {_MAX_STEERS} steers")
        steer = Steer(text, mode, "pending" if has_begun and mode != "queue" else "queued")
        self.all.append(steer)
        if self.is_closed:
            steer.delivery = "undelivered"
        else:
            self.waiting.append(steer)
        self._on_change()
        return steer

    def hand_over(self, steers: list[Steer], how: Delivery, seen_by_reply: int) -> None:
        for steer in steers:
            if steer.delivery == "pending":
                steer.delivery = how
            self.waiting.remove(steer)
            self.handed_over.append(steer)
            self._unconfirmed.append((steer, seen_by_reply))
            self._last_delivery = time.monotonic()
        self._on_change()

    def repeat(self, seen_by_reply: int) -> list[str]:
        """All that was handed over, for a prompt that follows a cancelled turn."""
        self._unconfirmed = [(steer, seen_by_reply) for steer, _ in self._unconfirmed]
        return [steer.text for steer in self.handed_over]

    def confirm(self, replies: float) -> None:
        self._unconfirmed = [(steer, needed) for steer, needed in self._unconfirmed if replies < needed]

    def unseen(self, replies: int) -> set[Steer]:
        return {*self.waiting, *(steer for steer, needed in self._unconfirmed if replies < needed)}

    def close(self, replies: int) -> None:
        for steer in self.unseen(replies):
            steer.delivery = "undelivered"
        self.waiting.clear()
        self.is_closed = True
        self._on_change()
