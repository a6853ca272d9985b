// A real OpenID provider, which takes any name and password. Its arguments: its port, and the gateway's URL.
import Provider from "oidc-provider";

const [port, gateway] = process.argv.slice(2);
const about = (sub) => ({ sub, name: sub, org: "acme", roles: sub === "fay" ? ["finance"] : [] });
new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "console", client_secret: "the console's secret", redirect_uris: [`${gateway}/signin/callback`] }],
  scopes: ["openid", "offline_access", "profile", "tools"],
  claims: { openid: ["sub"], profile: ["name", "org", "roles"] },
  conformIdTokenClaims: false,
  findAccount: (_context, accountId) => ({ accountId, claims: () => about(accountId) }),
  extraTokenClaims: (_context, token) => about(token.accountId),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
}).listen(port, "127.0.0.1");
