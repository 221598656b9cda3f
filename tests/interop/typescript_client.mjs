// An editor on the official TypeScript SDK. It does what python_client.py does, and prints the same report.
// Its arguments are the SDK's folder, which is not on this file's import path, and the agent's command.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const [sdk, program, ...args] = process.argv.slice(2);
const acp = await import(pathToFileURL(createRequire(join(sdk, "package.json")).resolve("@agentclientprotocol/sdk")));

const report = { said: "", asked: [], stopReasons: [], states: [] };
const hasSecondChild = Promise.withResolvers();
const isCancelled = Promise.withResolvers();
const place = { cwd: process.cwd(), mcpServers: [] };
let sessionId;

async function permit({ params }) {
  report.asked.push(params.toolCall.title);
  if (params.toolCall.title.includes("never")) {
    hasSecondChild.resolve();
    await isCancelled.promise;
    return { outcome: { outcome: "cancelled" } };
  }
  const { optionId } = params.options.find((option) => option.kind === "allow_once");
  return { outcome: { outcome: "selected", optionId } };
}

function hear({ params: { update } }) {
  if (update.sessionUpdate === "agent_message_chunk") {
    report.said += update.content.text;
  } else if (update.sessionUpdate === "subagent_update" && update.state?.state === "idle") {
    report.states.push(update.state.stopReason);
    if (update.state.stopReason === "cancelled") isCancelled.resolve();
  }
}

async function prompt(agent, text) {
  const { stopReason } = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  report.stopReasons.push(stopReason);
}

async function connected(work) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  await acp
    .client({ name: "typescript-client" })
    .onRequest("session/request_permission", permit)
    .onNotification("session/update", hear)
    .connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
      await agent.request("initialize", { protocolVersion: 1, clientCapabilities: { subagents: {} } });
      await work(agent);
    });
  child.stdin.end();
  await exited;
}

await connected(async (agent) => {
  ({ sessionId } = await agent.request("session/new", place));
  for (const text of ["GREET", "WRITE", "DELEGATE"]) await prompt(agent, text);
  const stalled = prompt(agent, "STALL");
  await hasSecondChild.promise;
  await agent.notify("session/cancel", { sessionId });
  await stalled;
  await isCancelled.promise;
});
await connected(async (agent) => {
  await agent.request("session/load", { sessionId, ...place });
  await prompt(agent, "AGAIN");
});
console.log(JSON.stringify(report));
