// The service worker, which the browser wakes for a push even when no tab is open.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

worker.addEventListener("push", (event) => {
  // The tag is the event's id, so a push that comes twice shows as one notification.
  const { title = "New mail", body, tag } = event.data?.json() ?? {};
  event.waitUntil(worker.registration.showNotification(title, { body, tag }));
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(worker.clients.openWindow("."));
});
