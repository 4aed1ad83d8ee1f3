// Two browsers log in at a real OpenID Connect provider, and one logs out there.
// `suite/browser.rs` starts the nodes, and keeps the provider's port free.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { after, test } from "node:test";
import { decodeProtectedHeader, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";
import WebSocket from "ws";
import { launchChromium, setting } from "./support.js";

const ISSUER = setting("ISSUER");
const NODES = setting("NODES").split(" ");
const REDIRECT = `${ISSUER}/callback`;

const { privateKey } = await generateKeyPair("PS256", { extractable: true });
const provider = new Provider(ISSUER, {
  jwks: { keys: [await exportJWK(privateKey)] },
  cookies: { keys: ["only for this test"] },
  // The default of 2.5 s is too little on a busy machine.
  httpOptions: () => ({ signal: AbortSignal.timeout(30_000) }),
  pkce: { required: () => false },
  features: {
    backchannelLogout: { enabled: true },
    devInteractions: { enabled: false },
    rpInitiatedLogout: {
      logoutSource(context, form) {
        context.body = `${form}<button form="op.logoutForm" name="logout" value="yes">Log out</button>`;
      },
      postLogoutSuccessSource(context) {
        context.body = "<p>Logged out</p>";
      },
    },
  },
  clients: [
    {
      client_id: "webmail",
      client_secret: "secret",
      redirect_uris: [REDIRECT],
      id_token_signed_response_alg: "PS256",
      backchannel_logout_uri: `http://${NODES[0]}/oidc/logout`,
      backchannel_logout_session_required: true,
    },
  ],
});
// Whoever comes is Ann, and agrees to everything.
provider.use(async (context, next) => {
  if (context.path === "/callback") return void (context.body = "Logged in");
  if (!context.path.startsWith("/interaction/")) return next();
  const grant = new provider.Grant({ accountId: "ann", clientId: "webmail" });
  grant.addOIDCScope("openid");
  const result = { login: { accountId: "ann" }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});
/** @type {Error[]} */
const failures = [];
provider.on("backchannel.error", (_context, error) => failures.push(error));
const server = provider.listen(Number(new URL(ISSUER).port), "127.0.0.1");
const browser = await launchChromium();
after(async () => {
  await browser.close();
  server.close();
  server.closeAllConnections();
});

test("a logout ends that session's tabs on every node, and no other session's", async () => {
  const [laptop, phone] = [await logIn(), await logIn()];
  assert.equal(decodeProtectedHeader(laptop.token).alg, "PS256");
  const laptopTabs = await Promise.all(NODES.map((node) => listen(node, laptop.token)));
  const phoneTab = await listen(NODES[1], phone.token);
  for (const tab of [...laptopTabs, phoneTab]) assert.equal(tab.first.connect.user, "ann");

  await laptop.page.goto(`${ISSUER}/session/end`);
  await laptop.page.getByRole("button", { name: "Log out" }).click();
  await laptop.page.getByText("Logged out").waitFor();
  for (const tab of laptopTabs) assert.equal(await tab.closeCode, 3503, String(failures));
  for (const node of NODES) assert.equal(await (await listen(node, laptop.token)).closeCode, 3500);

  const messages = on(phoneTab.socket, "message", { signal: AbortSignal.timeout(60_000) });
  const body = JSON.stringify({ channel: "#ann", data: "still here" });
  await fetch(`http://${NODES[0]}/api/publish`, { method: "POST", headers: { "X-API-Key": setting("API_KEY") }, body });
  let message = "{}";
  while (message === "{}") message = String((await messages.next()).value[0]);
  assert.match(message, /still here/);
  phoneTab.socket.close();
});

/** Logs in on a device of its own, and fetches that session's ID token as a site would. */
async function logIn() {
  const page = await (await browser.newContext()).newPage();
  const query = new URLSearchParams({ client_id: "webmail", response_type: "code", scope: "openid", redirect_uri: REDIRECT });
  await page.goto(`${ISSUER}/auth?${query}`);
  const code = new URL(page.url()).searchParams.get("code") ?? assert.fail(await page.content());
  const response = await fetch(`${ISSUER}/token`, {
    method: "POST",
    headers: { Authorization: `Basic ${btoa("webmail:secret")}` },
    body: new URLSearchParams({ grant_type: "authorization_code", code, redirect_uri: REDIRECT }),
  });
  /** @type {{id_token: string}} */
  const { id_token: token } = await response.json();
  return { page, token };
}

/**
 * @param {string} node
 * @param {string} token
 */
async function listen(node, token) {
  const socket = new WebSocket(`ws://${node}/notify?token=${token}`);
  const closeCode = once(socket, "close", { signal: AbortSignal.timeout(60_000) }).then(([code]) => code);
  const [first] = await once(socket, "message");
  return { socket, closeCode, first: JSON.parse(String(first)) };
}
