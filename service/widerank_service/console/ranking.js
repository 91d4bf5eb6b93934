// The ranked candidates, each with its explanation and with what changed since the ranking before.

import { $, element, signed } from "./dom.js";

const LEAST_CHANGE = 0.005;
let before = new Map(), latest = new Map();

// Later rankings are compared with the one on screen now.
export const keepForComparison = () => { before = latest; };

function bar(share) {
  const made = element("div", { className: share < 0 ? "bar down" : "bar" });
  made.style.width = `${100 * Math.abs(share)}%`;
  return made;
}

function change(text, isUp) {
  return element("span", { className: `change ${isUp ? "up" : "down"}` }, text);
}

function terms(logits, earlier = {}, unknown = []) {
  const sorted = Object.entries(logits).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const largest = Math.abs(sorted[0]?.[1]) || 1;
  return sorted.map(([name, logit]) => {
    const moved = Object.hasOwn(earlier, name) ? logit - earlier[name] : 0;
    const title = element("span", {}, name, unknown.includes(name) && element("small", { className: "unknown" }, " unknown"));
    const note = Math.abs(moved) >= LEAST_CHANGE ? change(signed(moved, 2), moved > 0) : element("span");
    return element("div", { className: "term" }, title, bar(logit / largest), element("span", {}, signed(logit, 2)), note);
  });
}

function explanationOf({ base, features, unknown, bias, deep, wide }, earlier) {
  const parts = element("details", {}, element("summary", {}, "By part of the model"), ...terms({ ...wide, bias, "deep part": deep }));
  if (!features) return [parts];
  const typical = (1 / (1 + Math.exp(-base))).toPrecision(3);
  const lead = element("small", {}, `Typical rows score ${typical}. Each feature moves the logit from there:`);
  return [lead, element("div", { className: "features" }, ...terms(features, earlier?.features, unknown)), parts];
}

function movement(place, score, earlier) {
  if (!earlier) return before.size ? change("new", true) : element("span");
  const [places, gain] = [earlier.place - place, score - earlier.score];
  const notes = [places && `${places > 0 ? "▲" : "▼"}${Math.abs(places)}`, Math.abs(gain) >= 0.0005 && signed(gain, 3)];
  return change(notes.filter(Boolean).join(" "), (places || gain) > 0);
}

// `onClick` is given only where the user has asked to send clicks.
export function showRanking(answer, onClick) {
  const list = $("ranking");
  const opened = [...list.querySelectorAll("li > details[open]")].map((details) => details.dataset.id);
  const opensFirst = !list.children.length && !matchMedia("(max-width: 46rem)").matches;
  const best = Math.max(...answer.scores.map(({ score }) => score));
  list.replaceChildren(...answer.scores.map(({ id, score, explanation }, place) => {
    const title = element("span", { className: "id" }, id, answer.unknown_items.includes(id) && element("small", { className: "unknown" }, " not in the catalog"));
    const figure = element("span", { className: "score" }, score.toPrecision(3));
    const summary = element("summary", {}, title, bar(score / best), figure, movement(place, score, before.get(id)));
    const details = element("details", { open: opensFirst ? place === 0 : opened.includes(id) }, summary, ...explanationOf(explanation, before.get(id)?.explanation));
    details.dataset.id = id;
    return element("li", {}, details, onClick && element("button", { type: "button", ariaLabel: `Click ${id}`, onclick: () => onClick(id) }, "Click"));
  }));
  latest = new Map(answer.scores.map((scored, place) => [scored.id, { ...scored, place }]));
  const marks = [
    answer.shuffled && "Shuffled: the service shuffles a share of rankings, so this order is not by score.",
    answer.degraded && "Degraded: the live features may not be current.",
  ];
  $("marks").textContent = marks.filter(Boolean).join(" ");
}
