// Adds a bearer token to each request, for a client that has none. Its arguments: its port, the gateway's, the token.
import { createServer, request } from "node:http";

const [own, port, token] = process.argv.slice(2);
createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const onward = request({ host: "127.0.0.1", port, method: incoming.method, path: incoming.url, headers }, (reply) => {
    outgoing.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.pipe(outgoing);
  });
  onward.on("error", () => outgoing.destroy());
  outgoing.on("close", () => onward.destroy());
  incoming.pipe(onward);
}).listen(own, "127.0.0.1");
