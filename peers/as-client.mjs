// Has the gateway play the client in a conformance scenario: the scenario's server is its only upstream, and this
// script is the user who connects an account and the agent that calls each tool.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const { VOUCHSAFE: binary, MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT: given } = process.env;
const context = JSON.parse(given ?? "{}");
const cwd = mkdtempSync("scenario-");
const run = async (...args) => (await promisify(execFile)(binary, args, { cwd }).catch((error) => error)).stdout.trim();

const signsIn = scenario.startsWith("auth/");
const clientId = scenario === "auth/basic-cimd" ? "https://conformance-test.local/client-metadata.json" : context.client_id;
const upstream = {
  mcp: process.argv.at(-1),
  // A third party may not name an authorization server on this machine.
  trust: "internal",
  prefix: "",
  expose: { "*": "read" },
  resources: ["*"],
  prompts: ["*"],
  relay: ["elicitation", "sampling", "roots"],
  auth: signsIn ? { oauth: { client_id: clientId, client_secret: context.client_secret } } : "none",
  ...(signsIn && { catalog_user: "alice" }),
};
writeFileSync(`${cwd}/vouchsafe.yaml`, JSON.stringify({ listen: "127.0.0.1:0", upstreams: { up: upstream } }));
const server = spawn(binary, ["serve"], { cwd, stdio: ["ignore", "ignore", "pipe"] });
process.on("exit", () => server.kill());
const url = await new Promise((resolve) => {
  createInterface(server.stderr).on("line", (line) => {
    console.error(line);
    if (JSON.parse(line).url) resolve(JSON.parse(line).url);
  });
});

const bearer = async (...args) => ({ authorization: `Bearer ${await run("token", "--user", "alice", ...args)}` });
const [agent, admin] = [await bearer(), await bearer("--role", "admin", "--for", "api")];
const api = async (path, body) =>
  (await fetch(`${url}/api${path}`, { method: body ? "POST" : "GET", headers: admin, body: JSON.stringify(body) })).json();

async function connectAccount() {
  const link = new URL(await run("console", "--user", "alice"));
  const signedIn = await fetch(url + link.pathname + link.search, { redirect: "manual" });
  const headers = { cookie: signedIn.headers.get("set-cookie").split(";")[0] };
  const begun = await api("/accounts/up/connect", {});
  if (!begun.url) return console.error(begun.error);
  const back = (await fetch(begun.url, { redirect: "manual" })).headers.get("location");
  return (await fetch(back, { headers, redirect: "manual" })).status === 303;
}

/** Returns whether the upstream was content with the user's credential. */
async function useEverything() {
  const { items, unreachable } = await api("/review");
  if (unreachable.length > 0) return console.error(unreachable);
  await api("/review/accept", { pins: items.filter((item) => item.status === "new").map((item) => item.pin) });
  const capabilities = { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} };
  const client = new Client({ name: "agent", version: "1" }, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: {} }));
  await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit: { headers: agent } }));
  const example = ({ properties, required = [] }) =>
    Object.fromEntries(required.map((name) => [name, properties[name].type === "string" ? "text" : 2]));
  const listed = (await client.listTools()).tools.filter((tool) => !tool.name.endsWith("_operation"));
  const results = [];
  for (const call of context.toolCalls ?? listed.map(({ name, inputSchema }) => ({ name, arguments: example(inputSchema) }))) {
    results.push(await client.callTool(call));
  }
  for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri }).catch(console.error);
  for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name }).catch(console.error);
  console.error(JSON.stringify(results));
  await client.close();
  return results.every((result) => result._meta.vouchsafe.code !== "sign_in_required");
}

for (let round = 0; round < (signsIn ? 3 : 1); round++) {
  if ((signsIn && !(await connectAccount())) || (await useEverything())) break;
}
server.kill();
await once(server, "exit");
