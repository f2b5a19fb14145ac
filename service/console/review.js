import { byId, call, guarded, hint, html, read, show } from "./page.js";
import { reasons, scores } from "./words.js";

let next;

async function page(before) {
  const found = await read(`predictions?decision=review&reviewed=false&limit=20${before ? `&before=${before}` : ""}`);
  next = found.next;
  byId("more").hidden = !next;
  return found.items.map(card);
}

function card(record) {
  const note = html("input", { maxlength: 2000, dir: "auto" });
  const judge = (correct) => async () => {
    const body = JSON.stringify({ correct, note: note.value });
    await call(`predictions/${record.id}/feedback`, { method: "PUT", body, headers: { "Content-Type": "application/json" } });
    (made.nextElementSibling?.querySelector("button") ?? byId("review-title")).focus();
    made.remove();
    if (!byId("queue").children.length) await open();
  };
  const images = Array.from({ length: record.images_kept }, (_, position) => keptImage(record.id, position));
  const made = html("article", { class: "card columns record" },
    html("div", {},
      hint(`${new Date(record.created).toLocaleString()} · ${record.app} · ${record.id}`),
      images,
      html("p", { class: "question", dir: "auto" }, record.question ?? "The text was not stored."),
      record.options?.length > 0 && hint(`Choices: ${record.options.join(" · ")}`),
      html("p", { class: "answer", dir: "auto" }, record.answer),
      reasons(record)),
    html("div", {},
      scores(record),
      record.question !== null && html("label", {}, "Note ", note),
      html("div", { class: "buttons" },
        html("button", { onclick: judge(true) }, "It is right"),
        html("button", { onclick: judge(false) }, "It is wrong"))));
  return made;
}

// Fetched, because an image element would not send the key.
function keptImage(id, position) {
  const image = html("img", { alt: "The request's image" });
  image.onload = () => URL.revokeObjectURL(image.src);
  call(`predictions/${id}/images/${position}`).then(
    async (response) => (image.src = URL.createObjectURL(await response.blob())),
    () => (image.alt = "The image cannot be loaded"),
  );
  return image;
}

async function download({ target }) {
  const file = await (await call(`predictions/export?format=csv&${target.dataset.export}`)).blob();
  html("a", { href: URL.createObjectURL(file), download: "predictions.csv" }).click();
}

byId("more").addEventListener("click", guarded(async () => byId("queue").append(...(await page(next)))));
for (const button of document.querySelectorAll("[data-export]")) button.addEventListener("click", guarded(download));

export async function open() {
  const cards = await page();
  show(byId("queue"), cards.length ? cards : hint("Nothing waits for review."));
}
