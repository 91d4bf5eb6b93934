// Values from the model or the user only ever become text nodes or input values, never markup.

const $ = (id) => document.getElementById(id);
const TYPING_PAUSE_MS = 120;
const RETRY_MS = 2000;

let model, key = "", latest = 0, typing;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, body ? { method: "POST", body: JSON.stringify(body), headers } : { headers });
  if (!response.ok) throw { status: response.status, ...(await response.json()).error };
  return response;
}

function showProblem(error) {
  const locked = error?.status === 401;
  $("key-form").hidden = !locked;
  $("problem").hidden = !error || (locked && !key);
  $("problem").textContent = locked ? "That key is not right." : error?.status ? error.message : "The service cannot be reached.";
  $("ranking").classList.toggle("stale", Boolean(error));
  for (const input of $("request").querySelectorAll("input")) {
    input.ariaInvalid = error?.field && input.dataset.field === error.field ? "true" : null;
  }
}

async function connect() {
  try {
    await describeModel();
    fillForm();
    await rank();
  } catch (error) {
    showProblem(error);
    if (error.status !== 401) setTimeout(connect, RETRY_MS);
  }
}

async function describeModel() {
  model = await (await call("model")).json();
  const titles = { auc: "held-out AUC", log_loss: "log loss", calibration: "calibration" };
  const quality = Object.entries(titles)
    .filter(([name]) => model.metrics[name] != null)
    .map(([name, title]) => `${title} ${model.metrics[name].toFixed(3)}`);
  $("name").textContent = model.name;
  $("summary").textContent = [`Version ${model.version}`, model.kind.replaceAll("_", " "), ...quality].join(" · ");
  $("hint").textContent = model.catalog_items
    ? `An empty field takes its value from the catalog of ${model.catalog_items.toLocaleString("en")} items.`
    : "An empty field is a missing value.";
  document.querySelector("nav").hidden = document.querySelector("main").hidden = false;
}

function typed(feature, value) {
  if (value === null || typeof value !== "object") return value ?? "";
  const items = Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(feature.weight_separator));
  return items.join(feature.type === "vector" ? ", " : feature.separator ?? "|");
}

function field(name, feature, value) {
  const input = element("input", { value: typed(feature, value), autocomplete: "off", spellcheck: false, title: feature.type });
  input.dataset.name = name;
  return element("label", {}, element("span", {}, name), input);
}

function fields(side, values) {
  return Object.entries(model.features[side])
    .filter(([name]) => side === "context" || name !== model.item_id)
    .map(([name, feature]) => field(name, feature, Object.hasOwn(values, name) ? values[name] : null));
}

function addCandidate({ id, features }) {
  const inputs = element("div", { className: "fields" }, field(model.item_id ?? "id", { type: "id" }, id), ...fields("item", features));
  const remove = element("button", { type: "button", ariaLabel: "Remove this candidate" }, "×");
  const row = element("div", { className: "candidate" }, inputs, remove);
  remove.onclick = () => { row.remove(); rank(); };
  $("candidates").append(row);
}

function fillForm() {
  $("context").replaceChildren(...fields("context", model.example_request.context));
  $("candidates").replaceChildren();
  model.example_request.candidates.forEach(addCandidate);
}

function filledIn(inputs, path) {
  for (const input of inputs) input.dataset.field = `${path}.${input.dataset.name}`;
  return Object.fromEntries(inputs.filter((input) => input.value.trim()).map((input) => [input.dataset.name, input.value]));
}

function request() {
  const rows = [...$("candidates").children].map((row) => [...row.querySelectorAll("input")]);
  return {
    context: filledIn([...$("context").querySelectorAll("input")], "context"),
    candidates: rows
      .filter((inputs) => inputs.some((input) => input.value.trim()))
      .map(([id, ...inputs], place) => ({ id: id.value, features: filledIn(inputs, `candidates[${place}].features`) })),
  };
}

function barRow(tag, title, share, figure) {
  const bar = element("div", { className: share < 0 ? "bar down" : "bar" });
  bar.style.width = `${100 * Math.abs(share)}%`;
  return element(tag, { className: tag === "div" ? "term" : "" }, element("span", {}, title), bar, element("span", {}, figure));
}

function entry({ id, score, explanation }, best, isUnknown, open) {
  const wide = Object.entries(explanation.wide).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const terms = [["bias", explanation.bias], ["deep part", explanation.deep], ...wide];
  const largest = Math.max(...terms.map(([, logit]) => Math.abs(logit)));
  const details = element(
    "details",
    { open },
    barRow("summary", isUnknown ? `${id} (unknown item)` : id, score / best, score.toPrecision(3)),
    element("small", {}, "These logits add up to the score's logit."),
    ...terms.map(([name, logit]) => barRow("div", name, logit / largest, `${logit < 0 ? "" : "+"}${logit.toFixed(2)}`)),
  );
  details.dataset.id = id;
  return element("li", {}, details);
}

async function rank() {
  const number = ++latest;
  try {
    const response = await call("score", { ...request(), explain: true });
    const answer = await response.json();
    if (number !== latest) return;
    const opened = [...$("ranking").querySelectorAll("details[open]")].map((details) => details.dataset.id);
    const isFirst = !$("ranking").children.length;
    const best = Math.max(...answer.scores.map(({ score }) => score));
    $("ranking").replaceChildren(...answer.scores.map((scored, place) =>
      entry(scored, best, answer.unknown_items.includes(scored.id), isFirst ? place === 0 : opened.includes(scored.id))));
    const milliseconds = Number(response.headers.get("Server-Timing").split("dur=")[1]);
    $("timing").textContent = `Click probabilities from version ${answer.model_version}, in ${milliseconds.toFixed(1)} ms.`;
    $("curl").hidden = true;
    $("copy").textContent = "Copy as curl";
    showProblem(null);
    if (answer.model_version !== model.version) await describeModel();
  } catch (error) {
    if (number === latest) showProblem(error);
  }
}

function curl() {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const authorisation = key ? ' -H "Authorization: Bearer $WIDERANK_API_KEY"' : "";
  const url = new URL("score", location.href).href;
  return `curl ${quoted(url)}${authorisation} -H 'Content-Type: application/json' -d ${quoted(JSON.stringify(request()))}`;
}

$("request").onsubmit = (event) => event.preventDefault();
$("request").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(rank, TYPING_PAUSE_MS);
};
$("add").onclick = () => {
  addCandidate({ id: "", features: {} });
  $("candidates").lastChild.querySelector("input").focus();
};
$("copy").onclick = async () => {
  // Shown as well, because a page that is not on localhost or HTTPS has no clipboard.
  Object.assign($("curl"), { textContent: curl(), hidden: false });
  await navigator.clipboard?.writeText(curl()).then(() => { $("copy").textContent = "Copied"; }, () => {});
};
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  connect();
};
$("report").onclick = async (event) => {
  if (!key) return;
  event.preventDefault(); // A plain link cannot carry the key.
  const tab = window.open();
  tab.location = URL.createObjectURL(await (await call("report")).blob());
};

connect();
