// Scores and reasons in plain words.
import { hint, html } from "./page.js";

const REASONS = {
  below_threshold: "It is not steady enough for the stated risk.",
  no_threshold: "These probes have too little held-out data to bound the risk.",
  mirage: "It may not rest on the image.",
  cut_off: "It was cut off.",
  unfamiliar_image: "The image is unlike those that the probes learned from.",
  unfamiliar_question: "The question is unlike those that the probes learned from.",
  long_answer: "It is longer than any answer that the probes learned from.",
  system_prompt: "The probes were not measured under a system prompt.",
  history: "The probes were not measured on chats with earlier turns.",
  several_images: "The probes were not measured on several images.",
  sampled: "It was sampled.",
  no_image: "There was no image.",
  no_probes: "This model has no probes yet.",
};

// Only a measurement is shown as certain.
export function percent(share) {
  const rounded = Math.round(100 * share);
  return rounded === 100 && share < 1 ? "over 99%" : rounded === 0 && share > 0 ? "under 1%" : `${rounded}%`;
}

export const withInterval = ({ value, interval }, format = percent) =>
  value === null ? "not known yet" : format(value) + (interval ? ` (${interval.map(format).join(" to ")})` : "");

export const reasons = (answer) =>
  answer.reasons.length > 0 && html("ul", {}, answer.reasons.map((each) => html("li", {}, REASONS[each] ?? each)));

export function scores({ consistency_probability: steady, mirage_score: mirage }) {
  if (steady === null) return [hint("There are no scores for this answer.")];
  const steadiness = steady >= 0.9 ? "Steady" : steady >= 0.5 ? "Probably steady" : "Unsteady";
  return [
    ...score(steadiness, `The chance that it survives harmless changes to the image is ${percent(steady)}.`, {
      value: steady, low: 0.5, high: 0.9, optimum: 1, "aria-label": "Consistency probability",
    }),
    ...score(mirage < 0.5 ? "Rests on the image" : "A mirage", `The chance that the model did not use the image is ${percent(mirage)}.`, {
      value: mirage, low: 0.25, high: 0.5, optimum: 0, "aria-label": "Mirage score",
    }),
  ];
}

const score = (verdict, text, meter) => [html("p", {}, html("strong", {}, `${verdict}. `), text), html("meter", meter)];
