// The request's form. An empty field takes the stored value, which it shows as a placeholder.

import { $, element } from "./dom.js";

const SAVED = "widerank form";
const isLive = (feature) => ["history", "counter"].includes(feature.type);
const inputsOf = (parent) => [...parent.querySelectorAll("input")];
const rows = () => [...$("candidates").children].map(inputsOf);
const usedRows = () => rows().filter((inputs) => inputs.some((input) => input.value.trim()));

let model;

function typed(feature, value) {
  if (value === null || typeof value !== "object") return String(value ?? "");
  const items = Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(feature.weight_separator));
  return items.join(feature.type === "vector" ? ", " : feature.separator ?? "|");
}

function field(name, feature, values) {
  const value = typed(feature, Object.hasOwn(values, name) ? values[name] : null);
  const input = element("input", { value, autocomplete: "off", spellcheck: false, title: feature.type, ariaLabel: name });
  Object.assign(input, { featureName: name, feature });
  return element("label", {}, element("span", {}, name), input, element("small", { className: "unknown" }));
}

function fields(side, values) {
  return Object.entries(model.features[side])
    .filter(([name]) => side === "context" || name !== model.item_id)
    .map(([name, feature]) => field(name, feature, values));
}

export function addCandidate({ id, features }) {
  const idName = model.item_id ?? "id";
  const inputs = element("div", { className: "fields" }, field(idName, { type: "id" }, { [idName]: id }), ...fields("item", features));
  const remove = element("button", { type: "button", ariaLabel: "Remove this candidate" }, "×");
  const row = element("div", { className: "candidate" }, inputs, remove);
  remove.onclick = () => {
    row.remove();
    $("request").dispatchEvent(new Event("input"));
  };
  $("candidates").append(row);
  return row;
}

// Without what the tables supply, so that typing another id brings that id's own values.
function example() {
  const kept = (values, isKept) => Object.fromEntries(Object.entries(values).filter(([name]) => isKept(name)));
  const { context, candidates } = model.example_request;
  return {
    context: kept(context, (name) => !model.profile_features.includes(name)),
    candidates: candidates.map(({ id, features }) => ({
      id,
      features: kept(features, (name) => !model.catalog_items || model.features.item[name].inline),
    })),
  };
}

export function fillForm(described, isReset = false) {
  model = described;
  const saved = JSON.parse(sessionStorage.getItem(SAVED));
  const { context, candidates } = !isReset && saved?.name === model.name ? saved.request : example();
  $("context").replaceChildren(...fields("context", context));
  $("candidates").replaceChildren();
  candidates.forEach(addCandidate);
  $("hint").textContent = model.catalog_items
    ? `Grey values come from the catalog of ${model.catalog_items.toLocaleString("en")} items. Type over one to change it.`
    : "An empty field is a missing value.";
}

export const saveForm = () => sessionStorage.setItem(SAVED, JSON.stringify({ name: model.name, request: request() }));

function filledIn(inputs, path) {
  for (const input of inputs) input.path = `${path}.${input.featureName}`;
  return Object.fromEntries(inputs.filter((input) => input.value.trim()).map((input) => [input.featureName, input.value]));
}

export function request() {
  return {
    context: filledIn(inputsOf($("context")), "context"),
    candidates: usedRows().map(([id, ...inputs], place) => ({ id: id.value, features: filledIn(inputs, `candidates[${place}].features`) })),
  };
}

export function markInvalid(path) {
  for (const input of inputsOf($("request"))) input.ariaInvalid = path && input.path === path ? "true" : null;
}

function placeholder({ featureName, feature }, stored) {
  if (!Object.hasOwn(stored, featureName)) return model.profile_features.includes(featureName) ? "profile" : "";
  const value = stored[featureName];
  if (!isLive(feature)) return typed(feature, value);
  return feature.type === "history" ? `${value.length} so far` : `${Math.round(value[1])} of ${Math.round(value[0])}`;
}

function unknownNote({ feature, value }) {
  if (feature.type !== "categories") return value && feature.type === "category" ? "unknown; mind the case" : "unknown";
  const separator = feature.separator ?? "|";
  return /[,; ]/.test(value) && !value.includes(separator) ? `unknown; separate with ${separator}` : "has an unknown value";
}

function annotate(inputs, { unknown = [], stored = {} } = {}) {
  for (const input of inputs) {
    input.placeholder = placeholder(input, stored);
    input.nextSibling.textContent = unknown.includes(input.featureName) ? unknownNote(input) : "";
  }
}

// An id that is in the form twice gets no notes, as the answer does not say which entry is which.
export function annotateForm(scores) {
  annotate(inputsOf($("context")), scores[0]?.explanation);
  for (const inputs of rows()) {
    const own = scores.filter(({ id }) => id === inputs[0].value);
    annotate(inputs, own.length === 1 ? own[0].explanation : undefined);
  }
}
