// Keeps the page in step with the service: its model, its problems, and the ranking of the form's request.

import { $ } from "./dom.js";
import { addCandidate, annotateForm, fillForm, markInvalid, request, saveForm } from "./form.js";
import { keepForComparison, showRanking } from "./ranking.js";
import { call, savedKey, saveKey } from "./service.js";
import { showStatus } from "./status.js";

const TYPING_PAUSE_MS = 120, SLOW_MS = 400, POLL_MS = 2000;

let model, answer, problem, edited, typing, polling, latest = 0;
const isStatusShown = () => location.hash === "#status";
const isPassing = (error) => error && error.status !== 422; // Only an edit mends a 422.

function showProblem(error) {
  problem = error;
  const isLocked = error?.status === 401;
  const oddKey = /[^ -~]/.test(savedKey()) ? " It has a character such as a curly quote; paste the key alone." : "";
  $("key-form").hidden = !isLocked;
  $("problem").hidden = !error || (isLocked && !savedKey());
  $("problem").textContent = isLocked ? `That key is not right.${oddKey}` : error?.message;
  $("ranking").classList.toggle("stale", Boolean(error));
  if (error) $("timing").textContent = "This ranking is not current.";
  markInvalid(error?.field);
}

function showView() {
  $("status").hidden = !isStatusShown();
  $("try").hidden = isStatusShown() || !model;
  for (const link of document.querySelectorAll("nav a[href^='#']")) {
    link.ariaCurrent = (link.hash === "#status") === isStatusShown() ? "page" : null;
  }
}

function showModel() {
  const titles = { auc: "held-out AUC", log_loss: "log loss", calibration: "calibration" };
  const quality = Object.entries(titles)
    .filter(([name]) => model.metrics[name] != null)
    .map(([name, title]) => `${title} ${model.metrics[name].toFixed(3)}`);
  $("name").textContent = model.name;
  $("summary").textContent = [`Version ${model.version}`, model.kind.replaceAll("_", " "), ...quality].join(" · ");
  $("report").href = savedKey() ? "console/report.html" : "report"; // A plain link cannot carry the key.
  $("clicks").parentElement.hidden = !model.takes_feedback;
  showView();
}

async function poll() {
  clearTimeout(polling);
  try {
    if (isStatusShown()) showStatus((await call("status")).content);
    const [earlier, { content }] = [model, await call("model")];
    model = content;
    showModel();
    const shapeOf = (of) => JSON.stringify([of?.features, of?.item_id, of?.catalog_items, of?.profile_features]);
    const isReshaped = shapeOf(earlier) !== shapeOf(model);
    if (isReshaped) fillForm(model);
    if (isReshaped || earlier.version !== model.version || isPassing(problem)) await rankAnew();
  } catch (error) {
    showProblem(error);
  }
  clearTimeout(polling);
  if (problem?.status !== 401) polling = setTimeout(poll, POLL_MS);
}

function rankAnew() {
  edited = null;
  keepForComparison();
  return rank();
}

async function rank() {
  const number = ++latest;
  const slow = setTimeout(() => {
    $("ranking").classList.add("stale");
    $("timing").textContent = "Waiting for the service…";
  }, SLOW_MS);
  try {
    const { content, headers } = await call("score", { ...request(), explain: true });
    if (number !== latest) return;
    answer = content;
    showRanking(answer, $("clicks").checked && sendClick);
    annotateForm(answer.scores);
    showProblem(null);
    const milliseconds = Number(headers.get("Server-Timing").split("dur=")[1]);
    $("timing").textContent = `Click probabilities from version ${answer.model_version}, explained in ${milliseconds.toFixed(1)} ms.`;
    $("curl").hidden = true;
    $("copy").textContent = "Copy as curl";
  } catch (error) {
    if (number === latest) showProblem(error);
  } finally {
    clearTimeout(slow);
  }
}

function sendClick(clicked) {
  const event = (name, id) => ({ request_id: answer.request_id, id, event: name });
  const views = answer.scores.map(({ id }) => event("view", id));
  call("feedback", [...views, event("click", clicked)]).then(rankAnew, showProblem);
}

function curl() {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const authorisation = savedKey() ? ' -H "Authorization: Bearer $WIDERANK_API_KEY"' : "";
  const url = new URL("score", location.href).href;
  return `curl ${quoted(url)}${authorisation} -H 'Content-Type: application/json' -d ${quoted(JSON.stringify(request()))}`;
}

$("request").onsubmit = (event) => event.preventDefault();
$("request").oninput = ({ target }) => {
  // One edit is all the typing in one field, so half-typed values are never what it is compared with.
  if (target !== edited || target === $("request")) keepForComparison();
  edited = target;
  saveForm();
  clearTimeout(typing);
  typing = setTimeout(rank, TYPING_PAUSE_MS);
};
$("request").addEventListener("focusout", () => { edited = null; });
$("add").onclick = () => addCandidate({ id: "", features: {} }).querySelector("input").focus();
$("reset").onclick = () => {
  fillForm(model, true);
  $("request").dispatchEvent(new Event("input"));
};
$("clicks").onchange = () => answer && showRanking(answer, $("clicks").checked && sendClick);
$("copy").onclick = async () => {
  // Shown as well, because a page that is not on localhost or HTTPS has no clipboard.
  Object.assign($("curl"), { textContent: curl(), hidden: false });
  await navigator.clipboard?.writeText(curl()).then(() => { $("copy").textContent = "Copied"; }, () => {});
};
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  saveKey($("key").value);
  poll();
};
onhashchange = () => {
  showView();
  poll();
};

showView();
poll();
