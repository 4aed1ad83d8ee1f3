/** @param {string} name */
function required(name) {
  const value = process.env[name];
  if (!value) throw new Error(`set ${name} to the value that the gateway has`);
  return value;
}

export const secret = Buffer.from(required("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY"));
export const apiKey = required("DOORBELL_HTTP_API_KEY");
export const gatewayUrl = process.env.GATEWAY_URL ?? "http://127.0.0.1:8000";
export const mongoUrl = process.env.MONGODB_URL;
export const port = Number(process.env.PORT ?? 3000);
