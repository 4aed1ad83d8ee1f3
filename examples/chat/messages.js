// Where messages go. Nothing else in the backend knows how they are kept or delivered.

import { MongoClient } from "mongodb";
import { apiKey, gatewayUrl, mongoUrl } from "./settings.js";

const collection = mongoUrl && new MongoClient(mongoUrl).db("chat").collection("messages");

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
 * into MongoDB, and without MongoDB the channel's history is the store.
 * @param {Message} message
 */
export async function storeAndPublish(message) {
  if (collection) {
    const [first, second] = [message.from, message.to].sort();
    await collection.insertOne({ ...message, pair: { first, second } });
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
