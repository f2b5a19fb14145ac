import { byId, guarded, hint, html, read, show, svg } from "./page.js";
import { percent, withInterval } from "./words.js";

const SERIES = { low_consistency: "Low consistency (solid)", mirage: "Mirages (dashed)", review: "Sent to review (dotted)" };
const HEIGHT = 220;
const when = (period) => new Date(period.start).toLocaleString([], { dateStyle: "short", timeStyle: "short" });

function chart(periods, width) {
  const x = (index) => 48 + (index * (width - 56)) / (periods.length - 1);
  const y = (share) => 10 + (1 - share) * (HEIGHT - 40);
  const axes = [0, 0.5, 1].flatMap((share) => [
    svg("line", { class: "axis", x1: 44, x2: width, y1: y(share), y2: y(share) }),
    svg("text", { x: 40, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
  ]);
  const lines = Object.keys(SERIES).map((name, number) => {
    const points = periods.flatMap((each, index) => (each.answers ? [[x(index), y(each[name] / each.answers)]] : []));
    const dots = points.map(([cx, cy]) => svg("circle", { cx, cy, r: 3.5 }));
    return svg("g", { class: `series-${number}` }, svg("polyline", { points: points.join(" ") }), dots);
  });
  return svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Shares of answers over time" },
    axes, lines,
    svg("text", { x: 44, y: HEIGHT - 8 }, when(periods[0])),
    svg("text", { x: width, y: HEIGHT - 8, "text-anchor": "end" }, "now"));
}

function table(periods) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, String(cell))));
  const rows = periods.map((each) => row("td", [when(each), each.answers, ...Object.keys(SERIES).map((name) => each[name])]));
  const header = row("th", ["From", "Answers", "Low consistency", "Mirages", "Review"]);
  return html("details", {}, html("summary", {}, "As a table"), html("table", {}, header, rows));
}

export async function open() {
  const [periods, { overall, risk }] = await Promise.all([read(`predictions/rates?hours=${byId("hours").value}`), read("audits")]);
  const total = (name) => periods.reduce((sum, period) => sum + period[name], 0);
  const legend = Object.entries(SERIES).map(([name, title], number) =>
    html("li", { class: `series-${number}` }, `${title}: ${percent(total(name) / total("answers"))}`));
  show(
    byId("trend"),
    html("h3", {}, `What the scores say of ${total("answers").toLocaleString()} answers`),
    total("answers") > 0 && [html("ul", {}, legend), chart(periods, byId("trend").clientWidth - 32), table(periods)],
  );
  show(
    byId("truth"),
    html("h3", {}, `What ${overall.audits.toLocaleString()} audits measured`),
    html("ul", {},
      html("li", {}, `Inconsistent: ${withInterval(overall.inconsistency.rate)}`),
      html("li", {}, `Mirages: ${withInterval(overall.mirage.rate)}`),
      html("li", {}, `Inconsistent among accepted answers: ${withInterval(overall.accepted_inconsistent)}, where the stated risk is ${percent(risk)}`)),
    hint("An audit asks again on every variant and without the image. These are the newest, whatever the period. Intervals are 95%."),
  );
}

byId("hours").addEventListener("change", guarded(open));
