// Reports OpenCode's events to graith as hooks, in Claude Code's format.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";

const { GRAITH_HOOK, GRAITH_USAGE, GRAITH_LAUNCH_ID } = process.env;

export const Graith = async ({ client }) => {
  // An OpenCode that this one starts inherits the plugin, and must not speak for the session.
  const owner = `${GRAITH_LAUNCH_ID} ${process.pid}`;
  const known = process.env.GRAITH_OPENCODE ?? "";
  if (!GRAITH_HOOK || (known.startsWith(`${GRAITH_LAUNCH_ID} `) && known !== owner)) return {};
  process.env.GRAITH_OPENCODE = owner;

  const subagents = new Set();
  const busy = new Set();
  const asking = new Map();
  let queue = Promise.resolve();

  const run = (name, session, fields, signal) =>
    new Promise((resolve) => {
      const hook = spawn(GRAITH_HOOK, { stdio: ["pipe", "pipe", "ignore"], signal });
      const who = { session_id: session, agent_id: subagents.has(session) ? session : undefined };
      let output = "";
      hook.stdout.on("data", (data) => (output += data));
      hook.on("error", () => resolve("")).on("close", () => resolve(output));
      hook.stdin.on("error", () => {});
      hook.stdin.end(JSON.stringify({ hook_event_name: name, transcript_path: GRAITH_USAGE, ...who, ...fields }));
    });
  const report = (name, session, fields) => void (queue = queue.then(() => run(name, session, fields)));

  const ask = async ({ id, sessionID, permission, patterns, metadata }) => {
    const answered = new AbortController();
    asking.set(id, answered);
    await queue;
    const tool_input = { path: patterns.join("\n"), ...metadata };
    const output = await run("PermissionRequest", sessionID, { tool_name: permission, tool_input }, answered.signal);
    if (!asking.has(id) || !output) return;
    const { behavior, message } = JSON.parse(output).hookSpecificOutput.decision;
    const body = { reply: behavior === "allow" ? "once" : "reject", message };
    await client._client.post({ url: `/permission/${id}/reply`, body });
  };

  return {
    "tool.execute.before": async ({ tool, sessionID }) => report("PreToolUse", sessionID, { tool_name: tool }),
    "tool.execute.after": async ({ tool, sessionID }) => report("PostToolUse", sessionID, { tool_name: tool }),
    event: async ({ event: { type, properties } }) => {
      const { sessionID, info } = properties;
      if (type === "session.created" || type === "session.updated") {
        if (info.parentID) subagents.add(info.id);
      } else if (type === "message.updated") {
        if (info.time.completed) appendFileSync(GRAITH_USAGE, JSON.stringify(info) + "\n");
      } else if (type === "session.status") {
        const working = properties.status.type !== "idle";
        if (working && !busy.has(sessionID)) report("UserPromptSubmit", sessionID);
        if (working) busy.add(sessionID);
        else if (busy.delete(sessionID)) report("Stop", sessionID);
      } else if (type === "session.error") {
        if (properties.error?.name !== "MessageAbortedError" && busy.delete(sessionID)) report("StopFailure", sessionID);
      } else if (type === "permission.asked") {
        ask(properties).catch(() => {});
      } else if (type === "permission.replied") {
        asking.get(properties.requestID)?.abort();
        asking.delete(properties.requestID);
      }
    },
  };
};
