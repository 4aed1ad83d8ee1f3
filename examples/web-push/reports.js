// Takes Doorbell's reports, and turns each `undelivered` into a push to each of the user's browsers.

import { Webhook } from "standardwebhooks";
import { TTL_SECONDS, push, subscriptionsOf } from "./push.js";
import { reportsKey } from "./settings.js";

/** @typedef {{id: string, kind: string, time: number, user?: string, event?: string, data?: {from?: unknown, subject?: unknown}}} Report */

/** A push holds about 4 KB. */
const TEXT_LENGTH_MAX = 200;

const webhook = new Webhook(reportsKey);
/** @type {Map<string, Promise<void>>} The pushes that are sent or under way, by report id and browser. */
const pushes = new Map();

/**
 * The body must be raw, since the signature is of its bytes.
 * @type {import("express").RequestHandler}
 */
export async function takeReports(request, response) {
  let batch;
  try {
    batch = /** @type {{reports: Report[]}} */ (webhook.verify(request.body, /** @type {Record<string, string>} */ (request.headers)));
  } catch {
    return void response.status(401).type("text").send("The signature is missing, wrong or too old.");
  }
  const results = await Promise.allSettled(batch.reports.flatMap(pushesFor));
  const failure = results.find((result) => result.status === "rejected");
  if (failure) console.error(`A push failed, so Doorbell will send the batch again: ${failure.reason}`);
  response.sendStatus(failure ? 503 : 204);
}

/** @param {Report} report */
function pushesFor({ id, kind, time, user, event, data }) {
  // Giving up on old reports keeps one broken push service from holding up the rest for ever.
  if (kind !== "undelivered" || !user || Date.now() / 1000 - time > TTL_SECONDS) return [];
  const message = { title: text(data?.from, "New mail"), body: text(data?.subject, ""), tag: event };
  return subscriptionsOf(user).map((subscription) => once(`${id} ${subscription.endpoint}`, () => push(subscription, message)));
}

/**
 * A report can come again under the same id. Then only the pushes that failed are sent.
 * @param {string} key
 * @param {() => Promise<void>} send
 */
function once(key, send) {
  const earlier = pushes.get(key);
  if (earlier) return earlier;
  const sending = send();
  const forget = () => pushes.delete(key);
  pushes.set(key, sending);
  sending.then(() => setTimeout(forget, TTL_SECONDS * 1000).unref(), forget);
  return sending;
}

/**
 * @param {unknown} value
 * @param {string} fallback
 */
function text(value, fallback) {
  return typeof value === "string" ? value.slice(0, TEXT_LENGTH_MAX) : fallback;
}
