"""How long an attempt may go on: for one heartbeat timeout after sending the last heartbeat that the server took.

The server counts from when it got that heartbeat, so the lease always ends first.
"""

from datetime import timedelta

import anyio
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError, RPCStatusCode

from acp_broker.contract.run import Run

_LONGEST_PAUSE = 1


class Lease:
    def __init__(self, client: Client) -> None:
        info = activity.info()
        assert info.heartbeat_timeout
        self.progress: list[Run] = []
        """The run as it stands, once there is one. Heartbeats carry it."""
        self.granted = anyio.Event()
        self.cancelled = anyio.Event()
        self._timeout = info.heartbeat_timeout.total_seconds()
        self._handle = client.get_async_activity_handle(task_token=info.task_token)

    async def keep(self) -> None:
        """Returns when the lease is lost."""
        with anyio.move_on_after(self._timeout) as lease:
            while True:
                sent = anyio.current_time()
                try:
                    await self._beat()
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND:
                        return
                else:
                    lease.deadline = sent + self._timeout
                    self.granted.set()
                await anyio.sleep(min(self._timeout / 10, _LONGEST_PAUSE))

    async def _beat(self) -> None:
        # The SDK's own heartbeat never says whether it arrived, but the SDK gives up on an activity that sends none.
        activity.heartbeat(*self.progress)
        try:
            await self._handle.heartbeat(*self.progress, rpc_timeout=timedelta(seconds=self._timeout / 2))
        except AsyncActivityCancelledError:
            self.cancelled.set()
