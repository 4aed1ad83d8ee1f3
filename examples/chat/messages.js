// Where messages go. Nothing else in the backend knows how they are kept or delivered.

import { MongoClient } from "mongodb";
import { apiKey, gatewayUrl, mongoUrl } from "./settings.js";

const collection = mongoUrl ? new MongoClient(mongoUrl).db("chat").collection("messages") : undefined;
await collection?.createIndexes([{ key: { id: 1 }, unique: true }, { key: { pair: 1, _id: -1 } }]);

/** Whether messages outlive the gateway. */
export const isStored = Boolean(collection);
/** How many a page reads at once. It is the `history_size` in doorbell.toml too. */
export const LATEST_COUNT = 200;
const DUPLICATE_KEY = 11000;

/** @typedef {{ id: string, from: string, to: string, text: string, sentAt: string }} Message */

/**
 * The channel of a conversation, which is the same from either side.
 * @param {string} user
 * @param {string} peer
 */
export function channelOf(user, peer) {
  return `chat:dialog#${[user, peer].sort().join(",")}`;
}

/**
 * Stores a message and delivers it, in one step either way: the gateway publishes what is inserted
 * into MongoDB, and without MongoDB the channel's history is the store. A repeat of its id does nothing.
 * @param {Message} message
 */
export async function storeAndPublish(message) {
  if (collection) {
    await collection.insertOne({ ...message, pair: pairOf(message.from, message.to) }).catch((error) => {
      if (error.code !== DUPLICATE_KEY) throw error;
    });
    return;
  }
  const response = await fetch(`${gatewayUrl}/api/publish`, {
    method: "POST",
    headers: { "X-API-Key": apiKey },
    body: JSON.stringify({ channel: channelOf(message.from, message.to), data: message, idempotency_key: message.id }),
    signal: AbortSignal.timeout(5000),
  });
  if (!response.ok) throw new Error(`the gateway answered ${response.status}`);
  const { error } = await response.json();
  if (error) throw new Error(`the gateway refused the message: ${error.message}`);
}

/**
 * A conversation's latest messages in MongoDB, oldest first.
 * @param {string} user
 * @param {string} peer
 */
export async function readLatest(user, peer) {
  const found = collection?.find({ pair: pairOf(user, peer) }).sort({ _id: -1 }).limit(LATEST_COUNT);
  return ((await found?.toArray()) ?? []).reverse();
}

/**
 * @param {string} user
 * @param {string} peer
 */
function pairOf(user, peer) {
  const [first, second] = [user, peer].sort();
  return { first, second };
}
