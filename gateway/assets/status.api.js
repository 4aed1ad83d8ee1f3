// The page's calls to the gateway. The key lives in this module alone, and leaves it only as a header.

let key = "";

/** An answer that says no. Any other error means that there was no answer. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} text */
export function setKey(text) {
  // A header is bytes, and the gateway compares them with the key's UTF-8.
  key = String.fromCharCode(...new TextEncoder().encode(text));
}

export function hasKey() {
  return key !== "";
}

/**
 * @param {string} route
 * @param {object | string} [request] A string is JSON already.
 * @returns {Promise<any>}
 */
export async function call(route, request = {}) {
  const response = await fetch(`status/~${route}`, {
    method: "POST",
    headers: key ? { "X-API-Key": key } : {},
    body: typeof request === "string" ? request : JSON.stringify(request),
    redirect: "error",
    signal: AbortSignal.timeout(ANSWER_WAIT_MS),
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()) || `status ${response.status}`);
  const answer = await response.json();
  if (answer?.error) throw new Refusal(response.status, answer.error.cause || answer.error.message);
  return answer;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}

/** @param {number} ms */
export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Longer than the gateway holds a poll. */
const ANSWER_WAIT_MS = 6000;
