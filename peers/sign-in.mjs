// Alice's agent signs in through the provider and proposes a refund. Alice confirms it in Chromium, and Fay approves
// it. Its arguments: the gateway's URL, and the refund as JSON.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { browser } from "./browser.mjs";

const [gateway, refund] = process.argv.slice(2);

async function signIn(page, user) {
  await page.fill("[name=login]", user);
  await page.fill("[name=password]", "any");
  await page.click("button[type=submit]");
  await page.getByRole("button", { name: "Continue" }).click();
}

const callback = createServer((_request, response) => response.end("Signed in.")).listen(0, "127.0.0.1");
await once(callback, "listening");
const redirectUrl = `http://127.0.0.1:${callback.address().port}/`;
const [kept, agentsPage] = [{}, await browser.newPage()];
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none", application_type: "native" },
  redirectToAuthorization: async (url) => {
    await agentsPage.goto(url.href);
    await signIn(agentsPage, "alice");
    await agentsPage.waitForURL(`${redirectUrl}?*`);
  },
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[`save${name}`] = (value) => (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}

const transport = () => new StreamableHTTPClientTransport(new URL(`${gateway}/mcp`), { authProvider });
const [first, client] = [transport(), new Client({ name: "agent", version: "1" })];
await assert.rejects(client.connect(first), UnauthorizedError);
await first.finishAuth(new URL(agentsPage.url()).searchParams);
await client.connect(transport());
const proposed = await client.callTool({ name: "request_refund", arguments: JSON.parse(refund) });
const link = proposed.content[0].text.match(/http\S+/)[0];

async function visit(user) {
  const page = await browser.newPage();
  await page.goto(link);
  await page.getByRole("link", { name: "Continue with" }).click();
  await signIn(page, user);
  await page.waitForURL(link);
  return page;
}

assert.equal(await (await visit("bob")).textContent("h1"), "Not found");
for (const [user, state] of [["alice", "pending"], ["fay", "succeeded"]]) {
  const page = await visit(user);
  await page.focus("#approve");
  await page.keyboard.press("Enter");
  await page.locator("#approve").waitFor({ state: "detached" });
  assert.equal(await page.textContent("#state"), state);
}
const { operation: operation_id } = proposed._meta.vouchsafe;
console.log(JSON.stringify(await client.callTool({ name: "get_operation", arguments: { operation_id } })));
await Promise.all([client.close(), browser.close()]);
callback.close();
