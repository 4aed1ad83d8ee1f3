// Lists mail as it arrives. The browser sends the session's cookie by itself.

const status = /** @type {HTMLElement} */ (document.querySelector("[role=status]"));
const list = /** @type {HTMLElement} */ (document.querySelector("ul"));
/** @type {string | undefined} Whose mail the page shows. */
let user;

function listen() {
  const socket = new WebSocket("ws://127.0.0.1:8001/notify");
  socket.onmessage = ({ data }) => {
    const { connect, resync, pub } = JSON.parse(data);
    if (connect && connect.user !== (user ??= connect.user)) {
      status.textContent = "Someone else has logged in";
      socket.onclose = null;
      return socket.close();
    }
    // A real webmail reads the mailbox again here.
    if (connect || resync) status.textContent = "Connected";
    if (pub) show(pub.data);
  };
  socket.onclose = ({ code }) => {
    status.textContent = code < 3500 ? "Connecting" : "Logged out";
    if (code < 3500) setTimeout(listen, 1000 + Math.random() * 9000);
  };
}

/** @param {{from?: string, subject?: string}} mail */
function show({ from = "", subject = "" }) {
  const item = document.createElement("li");
  item.textContent = `${from}: ${subject}`;
  list.prepend(item);
}

listen();
