// Lets Gemini's file tools read what commands may. No setting of its own opens a folder without also listing it in
// every prompt. On a release where this finds nothing to change, those tools just keep to the workspace.
import fs from "node:fs";
import module from "node:module";
import path from "node:path";
import { isMainThread } from "node:worker_threads";

const METHOD = "  isPathReadable(pathToCheck) {";
const holds = (folder, file) => file === folder || file.startsWith(path.join(folder, "/"));

function change(loaded) {
  const source = loaded.source?.includes?.(METHOD) && String(loaded.source);
  return source ? { ...loaded, source: source.replace(METHOD, "$& if (brokerShows(pathToCheck)) return true;") } : loaded;
}

export const load = async (url, context, next) => change(await next(url, context));

if (isMainThread) {
  const { readable, secret } = JSON.parse(fs.readFileSync(new URL("paths.json", import.meta.url), "utf8"));
  globalThis.brokerShows = (given) => {
    const file = fs.existsSync(given) && fs.realpathSync(given);
    // Its search tools do not ask, so a folder that holds a secret stays shut.
    return file && readable.some((each) => holds(each, file)) && !secret.some((each) => holds(each, file) || holds(file, each));
  };
  if (module.registerHooks) module.registerHooks({ load: (url, context, next) => change(next(url, context)) });
  else module.register?.(import.meta.url);
}
