// Spend over time, against its budget.

import { dollars, show, svg } from "./dom.js";

const MARGIN = { top: 14, right: 22, bottom: 32, left: 58 };
const HOUR = 3600e3;

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough);
}

// Whole local hours, or whole days in UTC as the monthly budget counts them.
function timeMarks(from, until, most) {
  const hours = [1, 2, 3, 4, 6, 12, 24, 48, 96, 168, 336].find((it) => (until - from) / (it * HOUR) <= most) ?? 336;
  const [step, byDay] = [hours * HOUR, hours >= 24];
  const origin = byDay ? from : new Date(from).setHours(0, 0, 0, 0);
  const format = byDay ? { month: "short", day: "numeric", timeZone: "UTC" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const marks = [];
  for (let at = origin; at <= until; at += step) {
    if (at >= from) marks.push([at, new Date(at).toLocaleString("en-US", format)]);
  }
  return marks;
}

export function drawChart(points, budget) {
  const { clientWidth: width, clientHeight: height } = document.getElementById("chart");
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const curve = points.map(({ at, usd }) => [Date.parse(at), usd]);
  const [[from], [until, spent]] = [curve[0], curve.at(-1)];
  const highest = Math.max(spent, budget ?? 0, 0.9) * 1.08;
  const step = roundStep(highest / 5);
  const steps = Math.ceil(highest / step);
  const x = (at) => left + ((at - from) / (until - from || 1)) * (right - left);
  const y = (usd) => bottom - (usd / (steps * step)) * (bottom - top);
  const across = (usd, kind) => svg("line", { class: kind, x1: left, x2: right, y1: y(usd), y2: y(usd) });
  const line = curve.map(([at, usd]) => `${x(at)},${y(usd)}`).join(" ");
  const slot = (right - left) / curve.length;
  const amount = (usd) => (Number.isInteger(step) ? dollars(usd).replace(".00", "") : dollars(usd));
  const summary = `${dollars(spent)} spent${budget === null ? "" : ` of a budget of ${dollars(budget)}`}`;

  const levels = Array.from({ length: steps + 1 }, (_, level) => level * step);
  show("chart", svg("svg", { width, height, role: "img", "aria-label": summary },
    levels.map((usd) => across(usd, "grid")),
    levels.map((usd) => svg("text", { x: left - 8, y: y(usd) + 4, "text-anchor": "end" }, amount(usd))),
    timeMarks(from, until, (right - left) / 70).map(([at, label]) =>
      svg("text", { x: x(at), y: bottom + 19, "text-anchor": "middle" }, label)),
    svg("polygon", { class: "area", points: `${left},${bottom} ${line} ${right},${bottom}` }),
    svg("polyline", { class: "curve", points: line }),
    svg("circle", { cx: x(until), cy: y(spent), r: 3.5 }),
    budget !== null && [
      across(budget, "limit"),
      svg("text", { class: "limit-label", x: left + 6, y: y(budget) - 6 }, `budget ${dollars(budget)}`),
    ],
    curve.map(([at, usd]) =>
      svg("rect", { class: "spot", x: x(at) - slot / 2, y: top, width: slot, height: bottom - top },
        svg("title", {}, `${dollars(usd)} by ${new Date(at).toLocaleString()}`))),
  ));
}
