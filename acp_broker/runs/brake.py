"""Stopping a run's work from outside, and turning whatever goes wrong in it into an ending."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from acp_broker.agents.failure import AgentFailure
from acp_broker.contract.errors import InvalidInput, Refused, StorageError
from acp_broker.runs import outcome
from acp_broker.runs.outcome import Ending


class Brake:
    """Only what is inside `stoppable` is cut short, so the clean-up around it always runs to its end."""

    def __init__(self, on_fault: Callable[[str], None]) -> None:
        self.ending: Ending | None = None
        self._scopes: set[anyio.CancelScope] = set()
        self._on_fault = on_fault

    def pull(self, ending: Ending) -> None:
        self.ending = outcome.gravest(self.ending, ending)
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def stoppable(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            if self.ending:
                scope.cancel()
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """What goes wrong in one run is that run's result, and never reaches the others."""
        try:
            yield
        except AgentFailure as failure:
            self.pull(outcome.of_failure(failure))
        except (InvalidInput, Refused) as error:
            self.pull(outcome.failure("launch", str(error), "Correct the task or the config."))
        except StorageError as error:
            self.pull(outcome.storage_failure(error))
        except OSError as error:
            self.pull(outcome.failure("launch", str(error), "Check the folder, and the machine's limits and space."))
        except Exception as error:
            import traceback

            self._on_fault("".join(traceback.format_exception(error)))
            self.pull(outcome.failure("internal", repr(error), "This is the broker's fault; the transcript has more."))
