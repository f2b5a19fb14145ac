import { byId, call, guarded, hint, html, read, show, svg } from "./page.js";
import { withInterval } from "./words.js";

const twoDigits = (value) => value.toFixed(2);

function calibration(title, { auroc, calibration_error: error, reliability }) {
  const total = reliability.reduce((sum, bin) => sum + bin.audits, 0);
  const dots = reliability.map(({ predicted, observed, audits }) =>
    svg("circle", { cx: 36 + 180 * predicted, cy: 196 - 180 * observed, r: 3 + 12 * Math.sqrt(audits / total) }));
  return html("div", {},
    html("p", {}, html("strong", {}, `${title}. `), `AUROC ${withInterval(auroc, twoDigits)}`, error !== null && `, calibration error ${twoDigits(error)}`),
    svg("svg", { class: "calibration series-0", viewBox: "0 0 232 232", role: "img", "aria-label": `${title}: observed against predicted` },
      svg("path", { class: "axis", fill: "none", d: "M36 16V196H216M36 196L216 16" }),
      svg("text", { x: 126, y: 226, "text-anchor": "middle" }, "Predicted, 0 to 1"),
      svg("text", { transform: "translate(14 106) rotate(-90)", "text-anchor": "middle" }, "Observed, 0 to 1"),
      dots));
}

const change = (question, path) => async () => {
  if (!confirm(question)) return;
  await call(path, { method: "POST" });
  await open();
  byId("probes-title").focus();
};

export async function open() {
  // Only an admin key may list and change the bundles.
  const forAdmins = read("probes").catch((error) => (error.status === 403 ? null : Promise.reject(error)));
  const [{ serving, versions: audited }, store] = await Promise.all([read("audits"), forAdmins]);
  const usable = store?.for_this_model ?? [];
  const cards = [...new Set([serving, ...usable.toReversed(), ...Object.keys(audited)])].filter(Boolean).map((version) => {
    const found = audited[version];
    const promote = change(`Serve ${version} on every replica?`, `probes/${version}/promote`);
    return html("article", { class: "card" },
      html("h3", {}, version, version === serving && html("span", { class: "good" }, " serves")),
      hint(found ? `On ${found.audits} audits of ${found.images} images. Dots on the diagonal are well calibrated.` : "No audits yet."),
      found && html("div", { class: "columns" }, calibration("Inconsistency", found.inconsistency), calibration("Mirages", found.mirage)),
      version !== serving && usable.includes(version) && html("button", { onclick: promote }, "Promote"));
  });
  show(byId("versions"), cards.length ? cards : hint("This model has no probes yet. Once it has enough audits, run python -m training.build."));
  byId("rollback").hidden = usable.length < 2;
}

byId("rollback").addEventListener("click", guarded(change("Undo the last promotion on every replica?", "probes/rollback")));
