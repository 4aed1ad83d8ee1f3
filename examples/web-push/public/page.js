// Shows mail while the tab is open, and subscribes the browser to pushes for when it is not.

import { listen } from "/doorbell.js";

/** @import { Options } from "/doorbell.js" */

const user = new URLSearchParams(location.search).get("user") ?? "ann";
const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

byId("subscribe").addEventListener("click", async () => {
  byId("outcome").textContent = await subscribe().then(() => "Notifications are on.", String);
});

/** @type {Options<{from: string, subject: string}>} */
const options = {
  user,
  getToken: async () => (await signIn()).token,
  onStatus: ({ state }) => (byId("state").textContent = `${user} is ${state}.`),
  // When this returns, the event is acknowledged, and so no push is sent for it.
  onEvent({ data }) {
    byId("mails").prepend(Object.assign(document.createElement("li"), { textContent: `${data.from}: ${data.subject}` }));
  },
};
listen((await signIn()).endpoint, options);

async function subscribe() {
  if ((await Notification.requestPermission()) !== "granted") throw new Error("Notifications are not allowed.");
  const { token, publicKey } = await signIn();
  await navigator.serviceWorker.register("worker.js");
  const { pushManager } = await navigator.serviceWorker.ready;
  // A subscription is tied to the backend's key, and this backend makes a new one at each start.
  await (await pushManager.getSubscription())?.unsubscribe();
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: publicKey });
  await post("subscriptions", subscription, { Authorization: `Bearer ${token}` });
}

/** @returns {Promise<{token: string, endpoint: string, publicKey: string}>} */
async function signIn() {
  return (await post("session", { user })).json();
}

/**
 * @param {string} path
 * @param {object} body
 */
async function post(path, body, headers = {}) {
  const response = await fetch(path, { method: "POST", headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
