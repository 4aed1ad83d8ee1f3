/** @param {string} name */
function required(name) {
  const value = process.env[name];
  if (!value) throw new Error(`set ${name}, as README.md shows`);
  return value;
}

export const tokenSecret = Buffer.from(required("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY"));
export const reportsKey = required("DOORBELL_REPORTS_KEY");
export const gatewayUrl = process.env.GATEWAY_URL ?? "http://127.0.0.1:8000";
export const port = Number(process.env.PORT ?? 3000);
/** How a push service can reach you. */
export const contact = process.env.VAPID_SUBJECT ?? "mailto:admin@example.com";
/** The push services of Chrome, Firefox, Safari and Edge. Their subdomains count too. */
export const pushHosts = (process.env.PUSH_HOSTS ?? "fcm.googleapis.com,push.services.mozilla.com,push.apple.com,notify.windows.com").split(",");
