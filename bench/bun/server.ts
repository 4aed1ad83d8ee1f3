// Doorbell's job on Bun's built-in WebSocket server and pub/sub.
// Usage: bun server.ts PORT SECRET [TLS_PORT], the last with cert.pem and key.pem in the folder.
import { timingSafeEqual } from "node:crypto";

interface Claims {
  sub: string;
  exp: number;
  channels?: string[];
}

interface Batch {
  commands: { publish: { channel: string; data: unknown } }[];
}

const [port, secret, tlsPort] = Bun.argv.slice(2);

function decode(part: string): unknown {
  return JSON.parse(Buffer.from(part, "base64url").toString());
}

function verify(token: string): Claims | undefined {
  const [header, payload, signature = ""] = token.split(".");
  const expected = new Bun.CryptoHasher("sha256", secret).update(`${header}.${payload}`).digest();
  const given = Buffer.from(signature, "base64url");
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) return undefined;
  if ((decode(header) as { alg: string }).alg !== "HS256") return undefined;
  const claims = decode(payload) as Claims;
  return claims.exp * 1000 > Date.now() ? claims : undefined;
}

async function publish(request: Request): Promise<Response> {
  if (request.headers.get("x-api-key") !== secret) return new Response(null, { status: 401 });
  const { commands } = (await request.json()) as Batch;
  const replies = commands.map(({ publish: { channel, data } }) => {
    server.publish(channel, JSON.stringify({ channel, pub: { data } }));
    return { publish: {} };
  });
  return Response.json({ replies });
}

const api = {
  "/api/batch": { POST: publish },
  "/collect": () => {
    Bun.gc(true);
    return new Response("");
  },
};

const server: Bun.Server<Claims | null> = Bun.serve({
  hostname: "127.0.0.1",
  port: tlsPort ?? port,
  tls: tlsPort ? { cert: Bun.file("cert.pem"), key: Bun.file("key.pem") } : undefined,
  development: false,
  routes: {
    "/notify": (request: Request) => {
      const claims = verify(/[?&]token=([^&]*)/.exec(request.url)?.[1] ?? "");
      if (claims && server.upgrade(request, { data: claims })) return undefined;
      return new Response(null, { status: 401 });
    },
    ...api,
  },
  websocket: {
    data: null as Claims | null,
    open(socket) {
      socket.subscribe(`#${socket.data?.sub}`);
      for (const channel of socket.data?.channels ?? []) socket.subscribe(channel);
      socket.data = null; // An idle connection has no use for its claims.
      socket.send('{"connect":{}}');
    },
    message(socket) {
      socket.close(3501, "bad request");
    },
  },
});

// Events are published in the clear, as they are to the other servers. The publisher is idle for as
// long as the handshakes take.
if (tlsPort) Bun.serve({ hostname: "127.0.0.1", port, development: false, idleTimeout: 0, routes: api });
