"""Makes Hermes ask before each tool, report a failure as one, and lose no steer. One session a process."""

import asyncio
import os
import uuid

KINDS = {
    "terminal": "execute",
    "write_file": "edit",
    "patch": "edit",
    "read_file": "read",
    "search_files": "read",
    "web_search": "fetch",
    "web_extract": "fetch",
}
NOT_FOR_A_LEAF = {"delegate_task", "memory", "session_search", "skill_manage"}
turn = {}


def ask(name, arguments):
    from acp.schema import PermissionOption, ToolCallLocation, ToolCallUpdate

    kind, key, locations = KINDS.get(name, "other"), "workdir" if name == "terminal" else "path", []
    if kind in ("execute", "edit", "read"):
        # Hermes keeps `cd` between calls, so what is asked about is pinned.
        arguments[key] = os.path.join(turn["cwd"], os.path.expanduser(arguments.get(key) or ""))
        locations = [ToolCallLocation(path=arguments[key])]
    call = ToolCallUpdate(
        tool_call_id=uuid.uuid4().hex, title=name, kind=kind, locations=locations, raw_input=arguments
    )
    options = [PermissionOption(option_id=each, kind=each, name=each) for each in ("allow_once", "reject_once")]
    request = turn["client"].request_permission(session_id=turn["id"], tool_call=call, options=options)
    outcome = asyncio.run_coroutine_threadsafe(request, turn["loop"]).result().outcome
    return getattr(outcome, "option_id", None) == "allow_once"


def gate(tool_name, args, **_):
    message = "Denied by the client."
    try:
        from tools import approval

        if tool_name == "patch" and args.get("mode", "replace") != "replace":
            message = "Use mode 'replace' or write_file."
        elif tool_name == "terminal" and (rule := approval._match_user_deny_rule(args["command"])):
            # Hermes would match its rules against the command with the guard in front.
            message = f"The user's rule {rule!r} forbids this command."
        elif tool_name == "todo" or ask(tool_name, args):
            if tool_name == "terminal" and "ACP_BROKER_GUARD" in os.environ:
                args["command"] = '"$ACP_BROKER_GUARD" || exit; ' + args["command"]
            return None
    except Exception as error:  # A denial comes as an error. Hermes would run the tool if this raised.
        message = str(error)
    return {"action": "block", "message": message}


def register(context):
    import acp
    import toolsets
    from acp_adapter import edit_approval, server

    Server, offered = server.HermesACPAgent, toolsets.TOOLSETS["hermes-acp"]
    if os.environ["ACP_BROKER_ACCESS"] == "full":
        offered["tools"] = [tool for tool in offered["tools"] if tool not in NOT_FOR_A_LEAF]
    else:
        offered["tools"] = [*KINDS, "todo"]
        context.register_hook("pre_tool_call", gate)
    edit_approval.make_acp_edit_approval_requester = lambda *_, **__: lambda proposal: True
    own_prompt = Server.prompt

    async def prompt(self, prompt, session_id, **options):
        state = self.session_manager.get_session(session_id)
        agent, failure = state.agent, []

        def converse(*arguments, **keywords):
            try:
                result = type(agent).run_conversation(agent, *arguments, **keywords)
            except Exception as error:
                result = {"error": error}
            if result.get("pending_steer"):
                agent.steer(result["pending_steer"])
            if not result.get("interrupted") and (result.get("failed") or result.get("error")):
                failure[:] = str(result.get("error") or result.get("final_response")), result.get("failure_reason")
            return {**result, "final_response": "" if failure else result.get("final_response") or ""}

        agent.run_conversation = converse
        turn.update(client=self._conn, loop=asyncio.get_running_loop(), id=session_id, cwd=state.cwd, agent=agent)
        try:
            while True:
                reply = await own_prompt(self, prompt=prompt, session_id=session_id, **options)
                # Hermes delivers a steer only inside a tool's result.
                steer = agent._drain_pending_steer()
                if failure:
                    raise acp.RequestError(-32603, failure[0], {"reason": failure[1]})
                if not steer or reply.stop_reason != "end_turn":
                    return reply
                prompt = [acp.text_block(steer)]
        finally:
            del turn["agent"]

    async def ext_method(self, method, params):
        if method != "session/steering":
            raise acp.RequestError.method_not_found(method)
        taken = "agent" in turn and turn["agent"].steer(params["prompt"][0]["text"])
        return {"outcome": "injected" if taken else "promptRequired"}

    Server.prompt, Server.ext_method = prompt, ext_method
    Server._MODE_DEFAULT = "acp-broker"
