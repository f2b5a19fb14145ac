import { byId, guarded, hint, html, read, show } from "./page.js";
import { reasons, scores } from "./words.js";

const MECHANISMS = {
  textual_bias: "the question's wording gave the answer away",
  spurious_image: "the model imagined an image",
};
let file;
// Only the newest request may show its result.
let running = new AbortController();

function restart(message) {
  running.abort();
  running = new AbortController();
  show(byId("result"), hint(message));
  byId("variants").hidden = true;
  return running.signal;
}

function form(fields) {
  const body = new FormData();
  for (const [name, value] of [["image", file], ...fields]) body.append(name, value);
  return { method: "POST", body };
}

async function choose(chosen) {
  if (!chosen) return;
  file = chosen;
  restart("Ask a question about this image.");
  byId("drop-text").textContent = file.name;
  byId("preview").hidden = true;
  // The service decodes it, because browsers show neither DICOM nor HEIC.
  const { original } = await read("variants", form([["original_only", true]]));
  if (file === chosen) Object.assign(byId("preview"), { src: original, hidden: false });
}

async function ask(event) {
  event.preventDefault();
  if (!file) throw new Error("Choose an image first.");
  const verify = event.submitter?.value ?? "none";
  const options = byId("options").value.split("\n").filter((line) => line.trim());
  const request = form([
    ["question", byId("question").value],
    ["style", byId("free").checked ? "free" : "short"],
    ["verify", verify],
    ...options.map((option) => ["options", option]),
  ]);
  const signal = restart(verify === "full" ? "Asking 15 times…" : "Asking…");
  const answer = await read("predict", { ...request, signal }).catch((error) => {
    if (!signal.aborted) show(byId("result"), hint("There is no answer."));
    throw error;
  });
  const accepted = answer.decision === "accept";
  show(
    byId("result"),
    html("p", { class: "answer", dir: "auto" }, answer.answer),
    html("h3", { class: accepted ? "good" : "bad" }, accepted ? "Accepted" : "Needs review"),
    reasons(answer),
    scores(answer),
    answer.verification && verification(answer.verification),
  );
  if (answer.verification?.majority_answer != null) showVariants(answer, await read("variants", { ...form([]), signal }));
}

function verification({ ran, blind_answer: blind, evidence, mechanism_hypothesis: mechanism }) {
  return [
    ran.length === 0 && hint("The probes were sure, so nothing more was run."),
    blind !== null && hint(`Without the image it says “${blind}” The image changed the answer's log-odds by ${evidence.toFixed(1)}.`),
    mechanism && hint(`A hypothesis: ${MECHANISMS[mechanism]}.`),
  ];
}

function showVariants({ answer, verification: { ran, changed, majority_answer: majority } }, images) {
  const figures = Object.entries(images).map(([name, src]) => {
    const state = name in changed ? "changed" : name === "original" || ran.includes(name) ? "same" : "skipped";
    const said = { changed: `Changed: ${changed[name]}`, same: name === "original" ? answer : "Same", skipped: "Not run" };
    const title = name.replace("_", " ");
    return html("figure", { class: state }, html("img", { src, alt: "" }), html("figcaption", {},
      html("strong", {}, title), html("div", { class: state === "changed" ? "bad" : "hint" }, said[state])));
  });
  const tried = ran.filter((name) => name in images).length;
  show(
    byId("variants"),
    html("h3", {}, `${Object.keys(changed).length} of ${tried} variants changed the answer`),
    hint(`The majority says “${majority}”`),
    html("div", { class: "grid" }, figures),
  );
  byId("variants").hidden = false;
}

function take(files, event) {
  if (!files.length) return;
  event.preventDefault();
  location.hash = "ask";
  return choose(files[0]);
}

byId("ask-form").addEventListener("submit", guarded(ask));
byId("image").addEventListener("change", guarded((event) => choose(event.target.files[0])));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", guarded((event) => take(event.dataTransfer.files, event)));
addEventListener("paste", guarded((event) => take(event.clipboardData.files, event)));

// It asks only so that a missing key shows at once.
export const open = () => read("v1/models");
