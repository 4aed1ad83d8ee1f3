// A stand-in for a browser maker's push service, and for the browsers that subscribe to it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createDecipheriv, createECDH, hkdfSync, randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { buffer } from "node:stream/consumers";
import { serve } from "./client-network.js";

/** @param {import("node:test").TestContext} t */
export async function startPushService(t) {
  const command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=push -addext subjectAltName=IP:127.0.0.1 -keyout -";
  const [key, cert] = execFileSync("openssl", command.split(" "), { encoding: "utf8", stdio: "pipe" }).split(/(?=-----BEGIN CERTIFICATE)/);
  const folder = mkdtempSync(`${tmpdir()}/doorbell-push-`);
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(`${folder}/certificate.pem`, cert);

  /** @type {ReturnType<typeof makeDevice>[]} */
  const devices = [];
  const server = createServer({ key, cert }, async (request, response) => {
    const device = devices[Number(request.url?.slice(1))];
    const message = device.decrypt(await buffer(request));
    (device.status === 201 ? device.taken : device.refused).push(message);
    device.authorization = request.headers.authorization ?? "";
    response.writeHead(device.status).end();
  });
  const origin = (await serve(t, server)).replace("http", "https");
  return {
    origin,
    certificateFile: `${folder}/certificate.pem`,
    addDevice() {
      const device = makeDevice(`${origin}/${devices.length}`);
      devices.push(device);
      return device;
    },
  };
}

/** @param {string} endpoint */
function makeDevice(endpoint) {
  const [pair, auth] = [createECDH("prime256v1"), randomBytes(16)];
  const publicKey = pair.generateKeys();
  return {
    subscription: { endpoint, keys: { p256dh: publicKey.toString("base64url"), auth: auth.toString("base64url") } },
    /** What the service answers for this device. */
    status: 201,
    /** @type {unknown[]} */
    taken: [],
    /** @type {unknown[]} */
    refused: [],
    /** The last push's header. */
    authorization: "",
    /**
     * As RFC 8291 section 3 and RFC 8188 section 2 say, for a message of one record.
     * @param {Buffer} body
     */
    decrypt(body) {
      const [salt, senderKey, record] = [body.subarray(0, 16), body.subarray(21, 21 + body[20]), body.subarray(21 + body[20])];
      const info = Buffer.concat([Buffer.from("WebPush: info\0"), publicKey, senderKey]);
      const secret = Buffer.from(hkdfSync("sha256", pair.computeSecret(senderKey), auth, info, 32));
      /** @type {(name: string, length: number) => Buffer} */
      const derive = (name, length) => Buffer.from(hkdfSync("sha256", secret, salt, `Content-Encoding: ${name}\0`, length));
      const cipher = createDecipheriv("aes-128-gcm", derive("aes128gcm", 16), derive("nonce", 12)).setAuthTag(record.subarray(-16));
      const padded = Buffer.concat([cipher.update(record.subarray(0, -16)), cipher.final()]);
      const end = padded.findLastIndex((byte) => byte !== 0);
      assert.equal(padded[end], 2, "the last record's delimiter");
      return JSON.parse(padded.subarray(0, end).toString());
    },
  };
}
