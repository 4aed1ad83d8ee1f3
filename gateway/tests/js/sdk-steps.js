// What the `centrifuge` package is put through. It imports nothing, so that Node.js and a browser
// run the very same steps; each supplies a `Host`.

/**
 * @typedef {import("centrifuge").Centrifuge} Centrifuge
 * @typedef {import("centrifuge").Options} Options
 * @typedef {object} Host
 * @property {typeof import("centrifuge").Centrifuge} Centrifuge
 * @property {Partial<Options>} options What this platform has to add.
 * @property {import("centrifuge").TransportName} transport
 * @property {boolean} protobuf
 * @property {number} port The gateway's.
 * @property {number} relayPort
 * @property {(cut: boolean) => Promise<void>} setCut Cuts or mends the relay.
 * @property {(claims: Record<string, unknown>) => Promise<string>} sign
 * @property {(actual: unknown, expected: unknown) => Promise<void>} equal
 */

/** Only a failing step waits this long. */
const PATIENCE_MS = 20_000;

/** @type {Record<string, (world: World) => Promise<void>>} */
export const steps = {
  async "a publication reaches every subscriber, with its author"({ host, member, encode, decode }) {
    const members = [await member("ann", "room:publish"), await member("bob", "room:publish")];
    const message = { text: "héllo\n🔔" };
    await members[0].subscription.publish(encode(message));
    for (const { publications } of members) {
      await until(() => publications.length > 0);
      const [{ data, offset, info }] = publications;
      await host.equal([decode(data), Number(offset), info?.user], [message, 1, "ann"]);
    }
  },

  async "presence, join and leave follow the members"({ host, member }) {
    const { subscription, joins, leaves } = await member("ann", "room:presence");
    const bob = await member("bob", "room:presence");
    await until(() => joins.length === 2);
    await host.equal(joins, ["ann", "bob"]);
    const { clients } = await subscription.presence();
    await host.equal(Object.values(clients).map(({ user }) => user).sort(), ["ann", "bob"]);

    bob.subscription.unsubscribe();
    await until(() => leaves.length > 0);
    await host.equal(leaves, ["bob"]);
    await host.equal(await subscription.presenceStats(), { numClients: 1, numUsers: 1 });
  },

  async "history is read in both directions and from a position"({ host, member, encode, decode }) {
    const { subscription } = await member("ann", "room:history");
    for (const n of [1, 2, 3]) await subscription.publish(encode({ n }));
    /** @param {import("centrifuge").HistoryOptions} options */
    const read = async (options) => (await subscription.history(options)).publications.map(({ data }) => decode(data).n);
    const { epoch, offset } = await subscription.history({});
    await host.equal(Number(offset), 3);
    await host.equal(await read({ limit: -1 }), [1, 2, 3]);
    await host.equal(await read({ limit: 2, reverse: true }), [3, 2]);
    await host.equal(await read({ limit: 10, since: { epoch, offset: 1 } }), [2, 3]);
  },

  async "both kinds of token are refreshed in place"({ host, connect, encode, decode }) {
    const channel = "$room:refresh";
    /** @param {Record<string, unknown>} claims */
    const tokens = (claims) => {
      let issue = 0;
      return () => {
        const exp = Math.floor(Date.now() / 1000) + (++issue === 1 ? 4 : 600);
        return host.sign({ ...claims, exp, info: { issue } });
      };
    };
    const client = await connect({ getToken: tokens({ sub: "ann" }) });
    const getToken = tokens({ sub: "ann", channel });
    const { subscription, subscribes, publications } = await subscribe(client, channel, { getToken });
    // A publication's author shows which tokens the gateway holds.
    await until(async () => {
      await subscription.publish(encode({}));
      const info = publications.at(-1)?.info;
      return !!info && decode(info.connInfo).issue === 2 && decode(info.chanInfo).issue === 2;
    });
    await host.equal(subscribes.length, 1);
  },

  async "an RPC gets the backend's result or error"({ host, connect, encode, decode }) {
    const client = await connect({ token: await host.sign({ sub: "ann" }) });
    await host.equal(decode((await client.rpc("echo", encode({ n: 1 }))).data), { user: "ann", data: { n: 1 } });
    const error = await client.rpc("other", encode({})).catch(({ code, message }) => ({ code, message }));
    await host.equal(error, { code: 1001, message: "no such call" });
  },

  async "a cut is recovered from, unless history is too short"({ host, member, encode, decode, whileCut }) {
    const ann = await member("ann", "room:recovery", host.relayPort);
    const bob = await member("bob", "room:recovery");
    /** @param {number[]} numbers */
    const publish = async (numbers) => {
      for (const n of numbers) await bob.subscription.publish(encode({ n }));
    };
    /** @param {number[]} numbers */
    const miss = (numbers) => whileCut(ann, () => publish(numbers));
    await publish([1]);
    await until(() => ann.publications.length > 0);
    await host.equal(await miss([2, 3]), { wasRecovering: true, recovered: true });
    await host.equal(await miss([4, 5, 6, 7, 8, 9]), { wasRecovering: true, recovered: false });
    await publish([10]);
    await until(() => ann.publications.length >= 4);
    await host.equal(ann.publications.map(({ data }) => decode(data).n), [1, 2, 3, 10]);
  },

  async "a filter picks events, live and on recovery"({ host, member, encode, decode, whileCut }) {
    /** @type {import("centrifuge").FilterNode} */
    const tagsFilter = {
      op: "and",
      nodes: [
        { key: "ticker", cmp: "in", vals: ["BELL", "DOOR"] },
        { key: "price", cmp: "gte", val: "99.5" },
      ],
    };
    const ann = await member("ann", "quotes:filter", host.relayPort, { tagsFilter });
    const bob = await member("bob", "quotes:filter");
    /** @param {string[]} quotes */
    const publish = async (...quotes) => {
      for (const [ticker, price] of quotes.map((quote) => quote.split(" "))) {
        await bob.subscription.publish(encode({ price, tags: { ticker, price } }));
      }
    };
    await publish("BELL 9", "BELL 100", "GONG 101");
    await until(() => ann.publications.length > 0);
    const back = await whileCut(ann, () => publish("DOOR 102", "DOOR 99.49", "GONG 103"));
    await host.equal(back, { wasRecovering: true, recovered: true });
    await publish("GONG 104", "BELL 99.50");
    await until(() => ann.publications.length >= 3);
    await host.equal(ann.publications.map(({ data }) => decode(data).price), ["100", "102", "99.50"]);
  },

  async "deltas restore each payload, live and on recovery"({ host, member, encode, decode, whileCut }) {
    const ann = await member("ann", "quotes:delta", host.relayPort, { delta: "fossil" });
    const bob = await member("bob", "quotes:delta");
    // Neighbours share all but the last byte of a character.
    const payloads = [..."🔔🔕🔖🔗🔘🔙"].map((mark) => ({ text: `${'é"\n'.repeat(30)}${mark}${"ü".repeat(50)}` }));
    /** @param {unknown[]} some */
    const publish = async (some) => {
      for (const payload of some) await bob.subscription.publish(encode(payload));
    };
    await publish(payloads.slice(0, 2));
    await until(() => ann.publications.length === 2);
    await whileCut(ann, () => publish(payloads.slice(2, 5)));
    await publish(payloads.slice(5));
    for (const { publications } of [ann, bob]) {
      await until(() => publications.length >= payloads.length);
      await host.equal(publications.map(({ data }) => decode(data)), payloads);
    }
    // Three come whole: the first of all, the first that was recovered, and the first after those.
    await host.equal(ann.subscription.deltaStats().numDeltaPayloads, 3);
  },

  async "a private channel and a bad token are refused for good"({ host, connect, create }) {
    /** @type {number[]} */
    const codes = [];
    const client = await connect({ token: await host.sign({ sub: "ann" }) });
    client.newSubscription("$room:closed").on("unsubscribed", ({ code }) => codes.push(code)).subscribe();
    await until(() => codes.length === 1);
    create({ token: "not.a.token" }).on("disconnected", ({ code }) => codes.push(code)).connect();
    await until(() => codes.length === 2);
    await host.equal(codes, [103, 3500]);
  },
};

/**
 * @param {string} name
 * @param {Host} host
 */
export async function runStep(name, host) {
  const world = new World(host);
  try {
    await steps[name](world);
  } finally {
    world.clients.forEach((client) => client.disconnect());
  }
}

/** The clients of one step. */
class World {
  /** @type {Centrifuge[]} */
  clients = [];

  /** @param {Host} host */
  constructor(host) {
    this.host = host;
  }

  /** @param {Partial<Options>} options */
  create = (options, port = this.host.port) => {
    const { Centrifuge, transport } = this.host;
    const endpoint = `${transport === "websocket" ? "ws" : "http"}://127.0.0.1:${port}/connection/${transport}`;
    const client = new Centrifuge([{ transport, endpoint }], {
      emulationEndpoint: `http://127.0.0.1:${port}/emulation`,
      minReconnectDelay: 50,
      maxReconnectDelay: 200,
      timeout: PATIENCE_MS,
      ...this.host.options,
      ...options,
    });
    this.clients.push(client);
    return client;
  };

  /** @param {Partial<Options>} options */
  connect = async (options, port = this.host.port) => {
    const client = this.create(options, port);
    client.connect();
    await client.ready(PATIENCE_MS);
    return client;
  };

  /**
   * @param {string} user
   * @param {string} channel
   * @param {Partial<import("centrifuge").SubscriptionOptions>} options
   */
  member = async (user, channel, port = this.host.port, options = {}) =>
    subscribe(await this.connect({ token: await this.host.sign({ sub: user }) }, port), channel, options);

  /**
   * Cuts the relay while `action` runs, and says how a member behind it came back.
   * @param {Awaited<ReturnType<typeof subscribe>>} member
   * @param {() => Promise<void>} action
   */
  whileCut = async ({ subscription, subscribes }, action) => {
    const before = subscribes.length;
    await this.host.setCut(true);
    await until(() => subscription.state === "subscribing");
    await action();
    await this.host.setCut(false);
    await until(() => subscribes.length > before);
    const { wasRecovering, recovered } = subscribes[before];
    return { wasRecovering, recovered };
  };

  /** @param {unknown} value */
  encode = (value) => (this.host.protobuf ? new TextEncoder().encode(JSON.stringify(value)) : value);

  /** @type {(data: any) => Record<string, unknown>} */
  decode = (data) => (this.host.protobuf ? JSON.parse(new TextDecoder().decode(data)) : data);
}

/**
 * Subscribes, and records what the subscription hears.
 * @param {Centrifuge} client
 * @param {string} channel
 * @param {Partial<import("centrifuge").SubscriptionOptions>} options
 */
async function subscribe(client, channel, options) {
  const subscription = client.newSubscription(channel, options);
  const heard = {
    subscribes: /** @type {import("centrifuge").SubscribedContext[]} */ ([]),
    publications: /** @type {import("centrifuge").PublicationContext[]} */ ([]),
    joins: /** @type {string[]} */ ([]),
    leaves: /** @type {string[]} */ ([]),
  };
  subscription.on("subscribed", (context) => heard.subscribes.push(context));
  subscription.on("publication", (context) => heard.publications.push(context));
  subscription.on("join", ({ info }) => heard.joins.push(info.user));
  subscription.on("leave", ({ info }) => heard.leaves.push(info.user));
  subscription.subscribe();
  await subscription.ready(PATIENCE_MS);
  return { subscription, ...heard };
}

/** @param {() => boolean | Promise<boolean>} condition */
async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 25));
  }
}
