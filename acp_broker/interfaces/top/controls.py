"""Steering, answering, cancelling and undoing. Each waits in a worker, so that the screen is never held up."""

from collections.abc import Awaitable, Callable

from rich.text import Text
from textual.app import App

from acp_broker.broker.broker import Broker
from acp_broker.contract.errors import BrokerError, Refused
from acp_broker.contract.run import Run
from acp_broker.interfaces.top.dialogs import ConfirmDialog, Dialog, PermissionDialog, TextDialog
from acp_broker.interfaces.top.words import question_text
from acp_broker.support.text import clip, printable

_NOTICE_CHARS = 500


def tell(app: App[None], message: str | BrokerError) -> None:
    text = printable(clip(str(message), _NOTICE_CHARS))
    app.notify(text, severity="information" if isinstance(message, str) else "error", markup=False)


class Controls:
    def __init__(self, app: App[None], broker: Broker) -> None:
        self._app = app
        self._broker = broker
        self._drafts: dict[str, str] = {}
        """Text that was refused, to be offered again."""

    def steer(self, run: Run) -> None:
        async def send(text: str) -> str:
            tell(self._app, f"Steering {run.id}…")
            if (delivery := await self._broker.steer(run.id, text)) == "undelivered":
                raise Refused(f"The steer did not reach {run.id}")
            return f"Steered {run.id}: {delivery}"

        body = Text("What should it do differently? This is added to its goal.")
        self._ask(run.id, TextDialog("Steer", run, body, self._drafts.pop(run.id, ""), "Enter sends"), send)

    def answer(self, run: Run) -> None:
        question = run.question
        assert question

        async def send(reply: str) -> str:
            # With the id, a later question cannot get the reply to the one that was shown.
            await self._broker.answer(run.id, reply, question.id)
            return f"Answered {run.id}: {reply}"

        topic, body = f"{run.id} {question.id}", question_text(question)
        if question.kind == "permission":
            self._ask(topic, PermissionDialog("Answer", run, body), send)
        else:
            hint = "Enter sends. `decline` gives no answer"
            self._ask(topic, TextDialog("Answer", run, body, self._drafts.pop(topic, ""), hint), send)

    def cancel(self, run: Run) -> None:
        async def send(_: str) -> str:
            tell(self._app, f"Cancelling {run.id}…")
            return f"{run.id} has ended: {(await self._broker.cancel(run.id)).status}"

        self._ask("", ConfirmDialog("Cancel", run, Text("Stop this run and all of its descendants?")), send)

    def undo(self, run: Run) -> None:
        async def send(_: str) -> str:
            await self._broker.undo(run.id)
            return f"The changes of {run.id} are taken back"

        self._ask("", ConfirmDialog("Undo", run, Text("Take back this run's changes? Later edits are kept.")), send)

    def _ask(self, topic: str, dialog: Dialog, send: Callable[[str], Awaitable[str]]) -> None:
        async def carry_out(reply: str) -> None:
            try:
                tell(self._app, await send(reply))
            except BrokerError as error:
                self._drafts[topic] = reply
                tell(self._app, error)

        def on_reply(reply: str | None) -> None:
            if reply is not None:
                self._app.run_worker(carry_out(reply))

        # They would cover part of what is being asked.
        self._app.clear_notifications()
        self._app.push_screen(dialog, on_reply)
