"""One of the editor's sessions, and the rights that its lead has."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from acp_broker.broker.broker import Broker
from acp_broker.interfaces.editor.children import Children
from acp_broker.interfaces.editor.client import Editor
from acp_broker.interfaces.editor.commands import Commands, with_ours
from acp_broker.interfaces.editor.door import Door
from acp_broker.interfaces.editor.lead import Lead
from acp_broker.interfaces.editor.link import Frame, Table
from acp_broker.interfaces.editor.turns import Turns
from acp_broker.rpc.sockets import listening
from acp_broker.runs.caller import Ceiling, caller_of_process


class Session:
    def __init__(self, broker: Broker, ceiling: Ceiling, editor: Editor, lead: Lead, tasks: TaskGroup) -> None:
        self.children = Children(broker, editor, tasks, lambda: self.turns.advance())
        self.turns: Turns = Turns(editor, lead, self.children, tasks)
        self.commands = Commands(broker, self.children)
        self._broker = self._as_lead = broker
        self._ceiling = ceiling
        self._editor = editor
        self._socket = lead.folder / os.urandom(4).hex()
        self._server_name = lead.server_name
        self._door = anyio.CancelScope()

    @property
    def mcp_server(self) -> Table:
        arguments = ["-P", "-m", "acp_broker", "mcp", "--door", str(self._socket)]
        return {"name": self._server_name, "command": sys.executable, "args": arguments, "env": []}

    def work_in(self, cwd: str) -> None:
        folder, caller = Path(os.path.realpath(cwd)), self._broker.caller
        ceiling = self._ceiling._replace(roots=self._ceiling.roots or [folder])
        self._as_lead = self._broker.on_behalf_of(
            caller._replace(
                ceilings=(*caller.ceilings, ceiling),
                is_model=True,
                can_ask=True,
                folder=next(filter(ceiling.contains, [folder, *(ceiling.roots or ())])),
            )
        )

    async def keep_door_open(self, *, task_status: TaskStatus[None]) -> None:
        def handlers_for(pid: int) -> dict[str, Any]:
            # A child that finds the socket must not get the lead's rights by it.
            is_lead = caller_of_process(pid).parent == self._broker.caller.parent
            return Door(self._as_lead, self.children).handlers() if is_lead else {}

        with self._door:
            async with listening(self._socket, handlers_for, self._editor.max_frame_bytes):
                task_status.started()
                await anyio.sleep_forever()

    def begin(self, session_id: str, leads_commands: list[Table]) -> None:
        self.children.session_id = session_id
        self.commands.leads_own = leads_commands or self.commands.leads_own
        commands = with_ours(self.commands.leads_own)
        self._editor.update(session_id, "available_commands_update", availableCommands=commands)
        self.children.show_again()

    def prompt(self, request: Frame) -> None:
        if command := self.commands.find(request.params, had_children=self.turns.is_in_doubt):
            perform = partial(self.commands.perform, command, self._as_lead)
            self.turns.command(request, perform, starts_work=command.name == "delegate")
        else:
            self.turns.prompt(request)

    def close(self) -> None:
        self._door.cancel()
        self.turns.close()
        self.children.stop(self.children.live)
