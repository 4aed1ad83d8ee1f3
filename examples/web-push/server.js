// The backend: it serves the page, signs tokens, keeps subscriptions and takes Doorbell's reports.

import { fileURLToPath } from "node:url";
import express from "express";
import { SignJWT, jwtVerify } from "jose";
import { publicKey, subscribe } from "./push.js";
import { takeReports } from "./reports.js";
import { gatewayUrl, port, tokenSecret } from "./settings.js";

const app = express();
app.use(express.static(fileURLToPath(new URL("public", import.meta.url))));
app.get("/doorbell.js", (_, response) => response.redirect(`${gatewayUrl}/doorbell.js`));
app.post("/doorbell/reports", express.raw({ type: () => true, limit: "2mb" }), takeReports);

// This believes whatever name it is told. An application takes the user from its own session.
app.post("/session", express.json(), async (request, response) => {
  const user = request.body?.user;
  if (typeof user !== "string" || !/^[a-z0-9_-]{1,32}$/.test(user)) {
    return response.status(400).type("text").send("A name is 1 to 32 lower-case letters, digits, - or _.");
  }
  const token = await new SignJWT({ sub: user }).setProtectedHeader({ alg: "HS256" }).setExpirationTime("10m").sign(tokenSecret);
  response.json({ token, endpoint: `${gatewayUrl}/notify`, publicKey });
});

app.post("/subscriptions", express.json(), async (request, response) => {
  const token = request.get("Authorization")?.replace(/^Bearer /, "") ?? "";
  const user = await jwtVerify(token, tokenSecret).then(({ payload }) => payload.sub, () => undefined);
  if (!user) return response.status(401).type("text").send("The token is missing, invalid or expired.");
  if (!subscribe(user, request.body)) return response.status(400).type("text").send("That is not a subscription to a push service in PUSH_HOSTS.");
  response.sendStatus(204);
});

const server = app.listen(port, "127.0.0.1", (error) => {
  if (error) throw error;
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`The page is at http://127.0.0.1:${address.port}`);
});
