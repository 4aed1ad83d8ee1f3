// The charts: the last few minutes of samples, drawn as SVG.

import { byId, bytes, count, duration, element, short } from "./status.view.js";

/** @typedef {import("./status.samples.js").Sample} Sample */
/** @typedef {(value: number) => string} Format */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {(sample: Sample) => number | undefined} value
 * @property {number} [headline] Shown in place of the latest value.
 * @property {number} [colour]
 */

/** How far back the charts go. */
export const SPAN_MAX_MS = 300_000;

/**
 * A reason keeps its colour for as long as the page is open.
 * @type {string[]}
 */
const reasons = [];

/** @param {Sample[]} samples */
export function drawCharts(samples) {
  draw("connections", samples, count, short, [{ name: "open", value: ({ figures }) => figures.connections }]);
  draw("events", samples, count, short, [
    { name: "delivered", value: ({ change }) => change?.delivered },
    { name: "published", value: ({ change }) => change?.published },
  ]);
  draw("delay", samples, duration, duration, [
    { name: "99th percentile", value: ({ change }) => change?.p99 },
    { name: "median", value: ({ change }) => change?.median },
  ]);
  draw("memory", samples, bytes, bytes, [
    { name: "resident", value: ({ figures }) => figures.resident_bytes ?? undefined },
    { name: "queued for clients", value: ({ figures }) => figures.queued_bytes },
  ]);
  draw("closes", samples, count, short, closes(samples));
}

/**
 * @param {Sample[]} samples
 * @returns {Series[]}
 */
function closes(samples) {
  for (const reason of samples.at(-1)?.change?.closes.keys() ?? []) {
    if (!reasons.includes(reason)) reasons.push(reason);
  }
  return reasons
    .map((name, colour) => ({
      name,
      colour,
      value: (/** @type {Sample} */ { change }) => change && (change.closes.get(name) ?? 0) / change.seconds,
      headline: samples.reduce((total, { change }) => total + (change?.closes.get(name) ?? 0), 0),
    }))
    .filter(({ headline }) => headline > 0);
}

/**
 * @param {string} id
 * @param {Sample[]} samples
 * @param {Format} inLegend
 * @param {Format} onAxis
 * @param {Series[]} all
 */
function draw(id, samples, inLegend, onAxis, all) {
  const figure = byId(id);
  const [legend, plot] = [element("ul", "legend"), shape("svg", { class: "plot", "aria-hidden": "true" })];
  figure.replaceChildren(figure.children[0], legend, plot);
  const { width, height } = plot.getBoundingClientRect();

  const now = Date.now();
  const span = Math.min(Math.ceil((now - samples[0].at + 1) / 60_000) * 60_000, SPAN_MAX_MS);
  const values = all.flatMap(({ value }) => samples.flatMap((sample) => value(sample) ?? []));
  const top = roundUp(Math.max(...values, 0) || 2);
  const floor = height - 16;
  const x = (/** @type {number} */ at) => width - (width - AXIS_WIDTH) * Math.min((now - at) / span, 1);
  const y = (/** @type {number} */ value) => floor - ((floor - 8) * value) / top;

  for (const level of values.length > 0 ? [0, top / 2, top] : [0]) {
    plot.append(shape("path", { class: "grid", d: `M${AXIS_WIDTH} ${y(level)}H${width}` }));
    plot.append(shape("text", { class: "end", x: AXIS_WIDTH - 6, y: y(level) + 3.5 }, level ? onAxis(level) : "0"));
  }
  plot.append(shape("text", { x: AXIS_WIDTH, y: height }, `${span / 60_000} min ago`));
  plot.append(shape("text", { class: "end", x: width, y: height }, "now"));
  if (values.length === 0) {
    plot.append(shape("text", { class: "blank", x: (AXIS_WIDTH + width) / 2, y: floor / 2 }, "None in this time"));
  }
  samples.forEach(({ at, change }, index) => {
    if (change || index === 0) return;
    const left = x(samples[index - 1].at);
    plot.append(shape("rect", { class: "break", x: left, y: y(top), width: Math.max(x(at) - left, 2), height: floor - y(top) }));
  });

  const latest = samples[samples.length - 1];
  all.forEach((series, index) => {
    const colour = `series-${(series.colour ?? index) % COLOURS}`;
    // While the gateway is silent, its last figures are not passed off as current.
    const headline = series.headline ?? (now - latest.at < STALE_MS ? series.value(latest) : undefined);
    const text = headline === undefined ? "–" : inLegend(headline);
    legend.append(element("li", colour, element("b", "", text), element("span", "", series.name)));
    for (const run of runs(samples, series)) {
      const path = `M${run.map(([at, value]) => `${x(at)} ${y(value)}`).join("L")}`;
      plot.append(shape("path", { class: `area ${colour}`, d: `${path}V${floor}H${x(run[0][0])}Z` }));
      // The step of no length shows a lone point as a dot.
      plot.append(shape("path", { class: `line ${colour}`, d: `${path}h0` }));
    }
  });
}

/**
 * The stretches of a series that have no break, as times and values.
 * @param {Sample[]} samples
 * @param {Series} series
 */
function runs(samples, series) {
  /** @type {[number, number][][]} */
  const found = [[]];
  for (const sample of samples) {
    const value = series.value(sample);
    if (value === undefined || !sample.change) found.push([]);
    if (value !== undefined) found[found.length - 1].push([sample.at, value]);
  }
  return found.filter((run) => run.length > 0);
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.textContent = text;
  return made;
}

const AXIS_WIDTH = 46;
const COLOURS = 6;
const STALE_MS = 3000;
