// Makes opencode ask before it acts, keep the user's deny rules, and watch its budget.
import fs from "fs";
import path from "path";
import { fileURLToPath } from "url";

const here = path.dirname(fileURLToPath(import.meta.url));
const asks = process.env.ACP_BROKER_ACCESS !== "full";
const guard = process.env.ACP_BROKER_GUARD ? '"$ACP_BROKER_GUARD" || exit; ' : "true; ";
const budget = Number(process.env.ACP_BROKER_BUDGET);
const costs = new Map();

const leaf = { task: "deny", question: "deny", plan_enter: "deny", plan_exit: "deny" };
const free = ["glob", "list", "todowrite", "doom_loop"];
// Its grep cannot be kept from hidden files, and the shell's can.
const off = { grep: "deny", skill: "deny", lsp: "deny" };

// Without a "deny all" that later rules make exceptions to, which would leave the agent nothing.
const denials = (rules) =>
  rules.filter(([tool, pattern, action], index) => {
    const isLifted = ([other, , later]) => later !== "deny" && (tool === other || tool === "*");
    return action === "deny" && !(pattern === "*" && rules.slice(index).some(isLifted));
  });

// The last rule that matches wins. `lists` has the user's rules, then those of each of the project's files.
function permission() {
  const { lists } = JSON.parse(fs.readFileSync(path.join(here, "rules.json"), "utf8"));
  const [users, ...projects] = lists;
  // An exception of a project's could lift a rule of the user's, so a project can only deny.
  const rules = [...users, ...projects.flatMap(denials)];
  const tableOf = (tool) => {
    const granted = !asks || free.includes(tool) ? "allow" : "ask";
    const table = { "*": granted };
    for (const [, pattern, action] of rules.filter(([named]) => named === tool || named === "*")) {
      delete table[pattern];
      // Below `full`, the broker holds the rules about files, and says why it refuses.
      table[pattern] = action === "deny" && !(asks && ["read", "edit"].includes(tool)) ? "deny" : granted;
    }
    if (tool === "bash" && asks && rules.some(([, , action]) => action !== "deny"))
      for (const part of guard.split(/ \|\| |; /).filter(Boolean)) table[part] = granted;
    return table;
  };
  const tools = new Set(["*", "read", ...free, ...rules.map(([tool]) => tool)]);
  const tables = Object.fromEntries([...tools].map((tool) => [tool, tableOf(tool)]));
  tables.read["*/opencode/tool-output/*"] = "allow";
  return { ...tables, ...(asks ? off : {}), ...leaf };
}

export const Broker = async ({ directory }) => ({
  // An agent's own rules beat the user's and the project's.
  config: async (config) => {
    if (process.env.OPENCODE_DISABLE_PROJECT_CONFIG) config.mcp = {};
    config.default_agent = "acp-broker";
    (config.agent ??= {})["acp-broker"] = { mode: "primary", permission: permission() };
  },
  "tool.execute.before": async ({ tool }, { args }) => {
    if (!asks) return;
    // Besides, a bare redirection such as `> file` is never asked about, but one after a command is.
    if (tool === "bash") args.command = guard + args.command;
    // It decides what is outside the workspace without following links.
    for (const key of ["read", "glob"].includes(tool) ? ["filePath", "path"] : [])
      if (args[key] && fs.existsSync(path.resolve(directory, args[key])))
        args[key] = fs.realpathSync(path.resolve(directory, args[key]));
  },
  // ACP has no way to say why a request was refused.
  "experimental.chat.messages.transform": async (_, { messages }) => {
    for (const { callID, state } of messages.flatMap(({ parts }) => parts)) {
      const reason = state?.status === "error" && path.join(here, "denials", path.basename(callID));
      if (reason && fs.existsSync(reason)) state.error = fs.readFileSync(reason, "utf8");
    }
  },
  // It reports its cost only when a turn ends, so the budget must be watched from here.
  event: async ({ event: { properties } }) => {
    if (properties?.part?.type === "step-finish") costs.set(properties.part.id, properties.part.cost);
  },
  "chat.params": async () => {
    if ([...costs.values()].reduce((sum, cost) => sum + cost, 0) > budget) throw new Error("Past max_cost_usd");
  },
  "shell.env": async (_, { env }) => {
    env.OPENCODE_SERVER_PASSWORD = "";
  },
});
