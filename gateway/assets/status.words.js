// The journal's kinds, codes and reasons, in words that support can pass on.

/** @typedef {import("./status.timeline.js").Entry} Entry */

/** @type {Record<string, string>} */
const TRANSPORTS = { websocket: "WebSocket", sse: "Server-sent events", http_stream: "HTTP stream", poll: "Long polling" };

/** @type {Record<string, string>} */
const UNDELIVERED = {
  offline: "The user had no connection in the channel when the event came, and no receipt came in time.",
  unacknowledged: "A device was connected, but sent no receipt in time. Its tab may have been frozen, or its network gone.",
};

/** @type {Record<number, string>} Errors are below 1000, and the rest are close codes. */
const CODES = {
  100: "The gateway or the backend failed. The client may try again.",
  102: "The channel's namespace is not configured.",
  103: "The user is not allowed to do that.",
  104: "The client asked for something that does not exist.",
  105: "The client was in that channel already.",
  106: "The request was over a limit.",
  107: "The request was malformed.",
  108: "That feature is not turned on.",
  109: "The client needs a new token.",
  110: "The permission had run out.",
  111: "The client or the node had too many requests.",
  112: "The history no longer reaches back to the client's position.",
  1002: "The client, or a proxy on the way, broke the WebSocket protocol.",
  1007: "The client sent text that is not UTF-8.",
  1008: "The client began a message and did not finish it in time.",
  1009: "The client sent a message that is too large.",
  3001: "The node was stopping. The client should reconnect.",
  3004: "The gateway or the backend failed. The client should try again.",
  3005: "The token or session was not valid at that time. The client should get a new one and reconnect.",
  3006: "The permission for a channel had run out. The client should reconnect.",
  3008: "The device did not read its events fast enough. The client should reconnect.",
  3010: "The client may have missed events, and should reconnect to catch up.",
  3011: "The gateway asked the client to reconnect.",
  3012: "The device stopped answering pings. It probably went to sleep or lost its network.",
  3013: "The client or the node had too many requests. The client should try again later.",
  3500: "The token or session was not accepted. The user has to sign in again.",
  3501: "The client sent something that the gateway does not understand, and will not reconnect.",
  3502: "The client did not sign in in time.",
  3503: "The backend or an operator disconnected the client, which will not reconnect.",
  3504: "The user had more connections than are allowed.",
  3505: "The client had more channels than are allowed.",
  3506: "The client used a protocol that cannot carry the channel's data.",
  3507: "The user is not allowed to connect.",
  3508: "The client asked for a feature that is not turned on.",
};

/** @type {Record<string, string>} Closes that were not the gateway's doing. */
const ENDINGS = {
  "the client closed the connection": "The client said goodbye, as it does when a tab is closed, reloaded or frozen.",
  "the client hung up": "The client, or a proxy on the way, hung up.",
  "the connection broke": "The connection broke, on the device or in the network.",
};

/**
 * @param {Entry} entry
 * @param {string} [outcome] The kind of the entry that settled its event, if an earlier one has.
 * @returns {{title: string, tone: string, text: string}}
 */
export function describe({ kind, code = 0, reason = "", transport = "", address }, outcome) {
  switch (kind) {
    case "connected":
      return { title: "Connected", tone: "good", text: `${transportName(transport)}${address ? `, from ${address}` : ""}.` };
    case "refused":
      return { title: "Refused", tone: "bad", text: `${sentence(reason)} ${meaning(code)}` };
    case "published":
      return { title: "Published", tone: "", text: "The gateway took an event for this user." };
    case "written":
      return { title: "Sent", tone: "", text: "The event was queued for a device." };
    case "acknowledged":
      if (outcome === "undelivered") return { title: "Receipt too late", tone: "waiting", text: "The event had been called undelivered by then." };
      if (outcome) return { title: "Another receipt", tone: "", text: "The event had been delivered already." };
      return { title: "Delivered", tone: "good", text: "A device sent its receipt." };
    case "undelivered":
      return { title: "Not delivered", tone: "bad", text: find(UNDELIVERED, reason) ?? sentence(reason) };
    case "resync":
      return { title: "Resync", tone: "waiting", text: `The client was told to catch up: ${reason}.` };
    case "closed":
      if (find(ENDINGS, reason)) return { title: "Closed", tone: "", text: ENDINGS[reason] };
      return { title: "Closed", tone: code ? "waiting" : "", text: `${sentence(reason)} ${meaning(code)}`.trim() };
    default:
      return { title: kind, tone: "", text: sentence(reason) };
  }
}

/** @param {string} transport */
export function transportName(transport) {
  return find(TRANSPORTS, transport) ?? transport;
}

/**
 * Enough of a client's or an event's id to match rows by eye.
 * @param {string} id
 */
export function shortId(id) {
  return id.slice(0, 8);
}

/** @param {number} code */
function meaning(code) {
  return CODES[code] ?? (code ? "Your application chose this code." : "");
}

/** @param {string} text */
function sentence(text) {
  return text && `${text[0].toUpperCase()}${text.slice(1)}.`;
}

/**
 * A backend chooses some reasons, so a key may be any text, such as `constructor`.
 * @param {Record<string, string>} table
 * @param {string} key
 */
function find(table, key) {
  return Object.hasOwn(table, key) ? table[key] : undefined;
}
