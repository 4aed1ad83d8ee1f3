// From two readings of the gateway's counters to what happened between them.

/**
 * @typedef {object} Figures
 * @property {string} process
 * @property {number} seconds
 * @property {string} uid
 * @property {string} name
 * @property {string} version
 * @property {string | null} objection
 * @property {boolean} api_disabled
 * @property {boolean} has_journal
 * @property {string} personal_prefix
 * @property {number} connections
 * @property {number} published
 * @property {number} delivered
 * @property {number | null} resident_bytes
 * @property {number} queued_bytes
 * @property {string} series
 */

/**
 * What is not known is left out, and is never zero.
 * @typedef {object} Sample
 * @property {number} at Unix milliseconds.
 * @property {Figures} figures
 * @property {Change} [change] Absent after a break.
 */

/**
 * @typedef {object} Change
 * @property {number} seconds
 * @property {number} published A second.
 * @property {number} delivered A second.
 * @property {number} [median]
 * @property {number} [p99]
 * @property {Map<string, number>} closes
 */

/**
 * @param {Figures} figures
 * @param {Sample | undefined} last
 * @returns {Sample}
 */
export function sample(figures, last) {
  const at = Date.now();
  // Another process has other counters, and an average over a long silence would hide what happened.
  if (last?.figures.process !== figures.process || at - last.at > SILENCE_MAX_MS) return { at, figures };
  const before = last.figures;
  const seconds = figures.seconds - before.seconds;
  const delivered = figures.delivered - before.delivered;
  // The page's own look-ups are timed like events, and are all that an idle node would show.
  const delays = delivered > 0 ? [...growth("delay_bucket", before, figures)] : [];
  const change = {
    seconds,
    published: (figures.published - before.published) / seconds,
    delivered: delivered / seconds,
    median: quantile(delays, 0.5),
    p99: quantile(delays, 0.99),
    closes: growth("closed_total", before, figures),
  };
  return { at, figures, change };
}

/**
 * How much a metric has grown, for each value of its one label.
 * @param {string} name
 * @param {Figures} before
 * @param {Figures} after
 */
function growth(name, before, after) {
  const line = new RegExp(`^${name}\\{\\w+="(.*)"\\} (\\S+)$`, "gm");
  const [was, is] = [before, after].map(
    ({ series }) => new Map(Array.from(series.matchAll(line), ([, label, value]) => [label, Number(value)])),
  );
  return new Map(Array.from(is, ([label, value]) => [label, value - (was.get(label) ?? 0)]));
}

/**
 * @param {[string, number][]} buckets Each upper bound, with the count up to it.
 * @param {number} share
 */
function quantile(buckets, share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank === 0) return undefined;
  const index = buckets.findIndex(([, upTo]) => upTo >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? ["0", 0], buckets[index]];
  if (high === "+Inf") return Number(low);
  return Number(low) + ((Number(high) - Number(low)) * (rank - below)) / (upTo - below);
}

const SILENCE_MAX_MS = 5000;
