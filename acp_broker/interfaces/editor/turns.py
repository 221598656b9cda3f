"""Whose turn it is in one session.

Mostly an editor's prompt is a turn of the lead's, and passes through untouched. The two part in three cases.

News       A child that ends in the background gets a turn that we prompt, once the lead is idle. A prompt from the
           editor waits behind that turn. One that was about to be answered is held open through it.
Commands   They are answered here, and the lead never sees them.
Doubt      Editors cancel the running turn before they send a prompt, and some wait for its response first. So while
           children are live a cancel is answered at once, and acted on a moment later. If a command comes first, the
           cancel is dropped, and the command's prompt is held open for the rest of the turn.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio.abc import TaskGroup

from acp_broker.agents.acp.shapes import tables_at, text_at
from acp_broker.interfaces.editor.children import Child, Children
from acp_broker.interfaces.editor.client import Editor, text_block
from acp_broker.interfaces.editor.link import Frame, Link, RequestId, Table
from acp_broker.runs import brief

DOUBT_SECONDS = 0.5
_UNSEEN = "The user sent what follows earlier, and stopped it before it reached you. It is only background."


@dataclass(eq=False)
class _Turn:
    request: Frame
    is_awaited: bool = True
    """Whether the editor still waits for the response to `request`."""
    is_ours: bool = False
    is_stopped: bool = False
    news: list[Child] = field(default_factory=list)


@dataclass
class _Doubt:
    cancel: Frame
    awaited: list[Child]


class Turns:
    def __init__(self, editor: Editor, lead: Link, children: Children, tasks: TaskGroup) -> None:
        self._editor = editor
        self._lead = lead
        self._children = children
        self._tasks = tasks
        self._running: list[_Turn] = []
        self._queued: list[_Turn] = []
        self._held: dict[RequestId | None, Frame] = {}
        """The editor's prompts that stay open until the lead is idle, with the response that each will get."""
        self._in_command: set[RequestId | None] = set()
        self._doubt: _Doubt | None = None
        self._unseen: list[Table] = []
        self._is_closed = False

    @property
    def is_in_doubt(self) -> bool:
        return self._doubt is not None

    def prompt(self, request: Frame) -> None:
        self._end_doubt(self._doubt)
        self._queued.append(_Turn(request))
        self.advance()

    def command(self, request: Frame, perform: Callable[[], Awaitable[str]], *, starts_work: bool) -> None:
        async def answer() -> None:
            self._editor.say(self._children.session_id, await perform())
            if request.id in self._in_command:
                self._in_command.remove(request.id)
                if takes_over or (self._editor.is_headless and starts_work and not self._running):
                    self._held[request.id] = _ended(request.id, "end_turn")
                else:
                    self._editor.send(_ended(request.id, "end_turn"))
            self.advance()

        takes_over, self._doubt = self.is_in_doubt, None
        self._in_command.add(request.id)
        self._tasks.start_soon(answer)

    def cancel(self, notification: Frame) -> None:
        async def end_later(doubt: _Doubt) -> None:
            await anyio.sleep(DOUBT_SECONDS)
            self._end_doubt(doubt)
            self.advance()

        if self._doubt:
            return
        if self._running and self._children.live:
            self._answer_all(partial(_ended, reason="cancelled"), [*self._running, *self._queued])
            self._doubt = _Doubt(notification, self._children.awaited)
            self._tasks.start_soon(end_later, self._doubt)
        else:
            self._stop(notification, [])

    def withdraw(self, request_id: object, notification: Frame) -> bool:
        """Act on `$/cancel_request`, and say whether it was for one of this session's prompts."""
        if any(turn.is_awaited and turn.request.id == request_id for turn in self._running):
            self._children.stop(self._children.awaited)
            self._lead.send(notification)
        elif request_id in [*self._held, *self._in_command, *(turn.request.id for turn in self._queued)]:
            self._stop(Frame.of(method="session/cancel", params={"sessionId": self._children.session_id}), [])
        else:
            return False
        return True

    def close(self, error: Table | None = None) -> int:
        """Start no more turns, answer the prompts that the lead does not have, and say how many there were."""
        self._is_closed, self._doubt = True, None
        queued, self._queued = self._queued, []
        return self._answer_all(
            lambda each: Frame.of(id=each, error=error) if error else _ended(each, "cancelled"), queued
        )

    def advance(self) -> None:
        if self._doubt or self._is_closed:
            return
        # The lead decides what the editor's overlapping prompts mean, but the editor knows nothing of our turns.
        while self._queued and all(turn.is_awaited for turn in self._running):
            self._release()
            self._begin(self._queued.pop(0))
        if self._running:
            return
        if not all(child.is_muted for child in self._children.news):
            request = self._lead.new_request("session/prompt", sessionId=self._children.session_id, prompt=[])
            self._begin(_Turn(request, is_awaited=False, is_ours=True))
        elif not (self._editor.is_headless and self._children.live):
            self._release()

    def _begin(self, turn: _Turn) -> None:
        request, added = turn.request, []
        # Further text would become the arguments of the lead's own command.
        if not (text_at(request.params, "prompt.0.text") or "").startswith("/"):
            turn.news = self._children.news
            added, self._unseen = self._unseen, []
        if turn.news:
            live = [child.run.id for child in self._children.live if child.is_direct]
            added.append(text_block(brief.children([child.run for child in turn.news], live)))
            for child in turn.news:
                child.seen = child.state
        if added:
            request = request.with_params(prompt=[*tables_at(request.params, "prompt"), *added])
        self._running.append(turn)
        self._lead.ask(request, partial(self._end, turn))

    def _end(self, turn: _Turn, response: Frame) -> None:
        self._running.remove(turn)
        reason, error = text_at(response.message, "result.stopReason"), text_at(response.message, "error.message")
        went_well = reason == "end_turn" and not turn.is_stopped
        if not went_well:
            for child in turn.news if turn.is_ours or error else ():
                child.seen = None
            self._children.mute_news()
            is_heard = turn.is_awaited or self._held
            if self._editor.reads_only_text or not (is_heard or turn.is_stopped):
                self._editor.say(self._children.session_id, f"The lead's turn ended early: {error or reason}")
        if turn.is_awaited and went_well and not self._running and not self._is_closed:
            self._held[response.id] = response
        elif turn.is_awaited:
            self._editor.send(response)
        elif not (went_well and turn.is_ours):
            self._held = {each: Frame.of(**{**response.message, "id": each}) for each in self._held}
            if not went_well:
                self._release()
        self.advance()

    def _end_doubt(self, doubt: _Doubt | None) -> None:
        if doubt and doubt is self._doubt:
            self._stop(doubt.cancel, doubt.awaited)

    def _stop(self, cancel: Frame, awaited: list[Child]) -> None:
        queued, self._queued, self._doubt = self._queued, [], None
        for turn in queued:
            self._unseen += [text_block(_UNSEEN), *tables_at(turn.request.params, "prompt")]
        self._answer_all(partial(_ended, reason="cancelled"), queued)
        for turn in self._running:
            turn.is_stopped = True
        self._children.mute_news()
        self._children.stop({*awaited, *self._children.awaited})
        self._lead.send(cancel)

    def _answer_all(self, response_to: Callable[[RequestId | None], Frame], turns: list[_Turn]) -> int:
        open_ids = [*(turn.request.id for turn in turns if turn.is_awaited), *self._held, *self._in_command]
        for turn in turns:
            turn.is_awaited = False
        self._held, self._in_command = {}, set()
        for request_id in open_ids:
            self._editor.send(response_to(request_id))
        return len(open_ids)

    def _release(self) -> None:
        held, self._held = self._held, {}
        for response in held.values():
            self._editor.send(response)


def _ended(request_id: RequestId | None, reason: str) -> Frame:
    return Frame.of(id=request_id, result={"stopReason": reason})
