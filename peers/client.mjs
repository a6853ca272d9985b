// The official TypeScript client. Its argument is a job as JSON: where to connect, and the calls to make. It says yes
// to every form, and prints what it saw.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { url, token, launch, mode, calls } = JSON.parse(process.argv[2]);
const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } };
const client = new Client({ name: "typescript", version: "1" }, options);
const forms = [];
client.setRequestHandler("elicitation/create", async ({ params }) => {
  forms.push(params.message);
  const fields = Object.keys(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map((field) => [field, true])) };
});

const requestInit = { headers: { authorization: `Bearer ${token}` } };
await client.connect(
  launch ? new StdioClientTransport(launch) : new StreamableHTTPClientTransport(new URL(url), { requestInit }),
);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of calls) {
  results.push(await client.callTool({ name, arguments: args }));
}
console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), tools, forms, results }));
await client.close();
