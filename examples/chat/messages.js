// Where messages go. Nothing else in the backend knows how they are kept or delivered.

import { apiKey, gatewayUrl } from "./settings.js";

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
 * Stores a message and delivers it. The channel's history is the store, so one call does both.
 * @param {Message} message
 */
export async function storeAndPublish(message) {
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
