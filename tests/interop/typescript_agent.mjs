// An agent on the official TypeScript SDK. It does what python_agent.py does: a word in the prompt picks the turn.
// Its argument is the SDK's folder, which is not on this file's import path.
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const entry = createRequire(join(process.argv[2], "package.json")).resolve("@agentclientprotocol/sdk");
const acp = await import(pathToFileURL(entry));

const sessionId = "typescript-session";
const options = ["allow_always", "allow_once", "reject_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
let cwd, cancel;

async function prompt({ params, client }) {
  const cancelled = new Promise((resolve) => (cancel = resolve));
  const update = (sessionUpdate, fields) =>
    client.notify("session/update", { sessionId, update: { sessionUpdate, ...fields } });
  const say = (text) => update("agent_message_chunk", { content: { type: "text", text } });
  const start = (toolCallId, fields) => update("tool_call", { toolCallId, ...fields });
  const end = (toolCallId, status) => update("tool_call_update", { toolCallId, status });
  const ask = async (toolCallId, fields) => {
    await start(toolCallId, fields);
    const toolCall = { toolCallId, ...fields };
    return (await client.request("session/request_permission", { sessionId, toolCall, options })).outcome.optionId;
  };

  const text = params.prompt.map((block) => block.text).join("");
  const note = join(cwd, "note.txt");
  if (text.includes("STEERED")) {
    await say("Changed course.");
  } else if (text.includes("STALL")) {
    await start("build", { title: "Build", kind: "execute", status: "in_progress" });
    writeFileSync(join(cwd, "ready"), "");
    await cancelled;
    return { stopReason: "cancelled" };
  } else if (text.includes("WORK")) {
    await say("Starting.");
    await start("look", { title: "Look around", kind: "search" });
    await end("look", "completed");
    const write = await ask("write", { title: "Write note.txt", kind: "edit", locations: [{ path: note }] });
    if (write === "allow_once") writeFileSync(note, "A note\n");
    await end("write", "completed");
    const push = await ask("push", { title: "git push", kind: "execute", rawInput: { command: "git push" } });
    await end("push", "failed");
    await say(`write: ${write}, push: ${push}`);
  } else if (text.includes("PEEK")) {
    await client.request("fs/read_text_file", { sessionId, path: note }).catch((error) => say(`error ${error.code}`));
  } else {
    await say("Héllo, ");
    await say("wörld 🌍");
  }
  return { stopReason: "end_turn" };
}

acp
  .agent({ name: "typescript-agent" })
  .onRequest("initialize", () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentCapabilities: { sessionCapabilities: { close: {}, title: {} } },
  }))
  .onRequest("session/new", ({ params }) => {
    cwd = params.cwd;
    return { sessionId };
  })
  .onRequest("session/set_title", ({ params }) => ({ title: params.title }))
  .onRequest("session/close", () => ({}))
  .onRequest("session/prompt", prompt)
  .onNotification("session/cancel", () => cancel())
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
