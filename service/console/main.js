import * as ask from "./ask.js";
import { byId, guarded } from "./page.js";
import * as probes from "./probes.js";
import * as rates from "./rates.js";
import * as review from "./review.js";

const PAGES = new Map(Object.entries({ ask, review, rates, probes }));

const route = guarded(() => {
  const name = PAGES.has(location.hash.slice(1)) ? location.hash.slice(1) : "ask";
  for (const section of document.querySelectorAll("[data-page]")) section.hidden = section.dataset.page !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  return PAGES.get(name).open();
});

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  event.target.reset();
  event.target.hidden = true;
  route();
});
addEventListener("hashchange", route);
route();
