// The page's calls to the gateway. The key lives in this module alone, and leaves it only as a header.

let key = "";

/** An answer that says no. Any other error means that there was no answer. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {number} code The API's error code, if the answer has one.
   */
  constructor(status, message, code = 0) {
    super(message);
    this.status = status;
    this.code = code;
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
  if (answer?.error) throw new Refusal(response.status, answer.error.cause || answer.error.message, answer.error.code);
  return answer;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}

/**
 * Whether a command that failed is sure to have had no effect. After an internal error, a proxy's
 * error or no answer, it may have been carried out.
 * @param {unknown} error
 */
export function hadNoEffect(error) {
  return error instanceof Refusal && error.status < 500 && error.code !== INTERNAL_ERROR;
}

/** @param {number} ms */
export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

const INTERNAL_ERROR = 100;
/** Longer than the gateway holds a poll. */
const ANSWER_WAIT_MS = 6000;
