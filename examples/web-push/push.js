// The browsers' subscriptions, and sending a Web Push to one of them.

import { ECDH } from "node:crypto";
import { WebPushError, generateVAPIDKeys, sendNotification } from "web-push";
import { contact, pushHosts } from "./settings.js";

/** @import { PushSubscription } from "web-push" */

/** How long a push is worth delivering. */
export const TTL_SECONDS = 3600;
/** Less than `reports.timeout`, so that Doorbell gets an answer before it gives up on the call. */
const TIMEOUT_MS = 8000;

const vapidDetails = { subject: contact, ...generateVAPIDKeys() };
export const { publicKey } = vapidDetails;

/** @type {Map<string, PushSubscription & {user: string}>} By endpoint, so that a browser has one user. */
const subscriptions = new Map();

/**
 * @param {string} user
 * @param {PushSubscription} subscription As a browser has sent it.
 * @returns {boolean} Whether it is valid, and has been kept.
 */
export function subscribe(user, subscription) {
  try {
    const { keys } = subscription;
    // We will call this address, so it must not be one of the sender's own choosing.
    const { protocol, host, href: endpoint } = new URL(subscription.endpoint);
    if (protocol !== "https:" || !pushHosts.some((allowed) => `.${host}`.endsWith(`.${allowed}`))) return false;
    // With a bad key every push would fail, and look like an outage. This throws for one.
    const p256dh = String(ECDH.convertKey(keys.p256dh, "prime256v1", "base64url", "base64url"));
    const auth = Buffer.from(keys.auth, "base64url");
    if (auth.length !== 16) return false;
    subscriptions.set(endpoint, { user, endpoint, keys: { p256dh, auth: auth.toString("base64url") } });
    return true;
  } catch {
    return false;
  }
}

/** @param {string} user */
export function subscriptionsOf(user) {
  return [...subscriptions.values()].filter((subscription) => subscription.user === user);
}

/**
 * Rejects only if another try may succeed.
 * @param {PushSubscription} subscription
 * @param {object} message
 */
export async function push(subscription, message) {
  try {
    await sendNotification(subscription, JSON.stringify(message), { vapidDetails, TTL: TTL_SECONDS, timeout: TIMEOUT_MS });
  } catch (error) {
    // A host that does not exist would hold up everyone's reports for as long as it was tried.
    if (error instanceof Error && "code" in error && error.code === "ENOTFOUND") return void subscriptions.delete(subscription.endpoint);
    if (!(error instanceof WebPushError) || error.statusCode === 429 || error.statusCode >= 500) throw error;
    if (error.statusCode === 404 || error.statusCode === 410) subscriptions.delete(subscription.endpoint);
    else console.error(`A push service refused a push with status ${error.statusCode}.`);
  }
}
