// The status view: versions, the experiment and drift.

import { $, element } from "./dom.js";

const DRIFT = 0.2; // As in docker/alerts.yml.
const percent = (share) => (share == null ? "-" : `${(100 * share).toFixed(1)}%`);
const fixed = (value) => value?.toFixed(4) ?? "-";

function fill(id, header, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  $(id).replaceChildren(line("th", header), ...rows.map((cells) => line("td", cells)));
}

function verdict({ verdict, problem }) {
  if (problem || !verdict) return problem ?? "not recorded";
  const against = verdict.against ? ` against version ${verdict.against}` : "";
  return verdict.refusals.length ? element("span", { className: "unknown" }, `refused${against}: ${verdict.refusals.join("; ")}`) : `passed${against}`;
}

function rate(now, trained) {
  return now - trained > DRIFT ? element("b", { className: "unknown" }, `▲ ${percent(now)}`) : percent(now);
}

export function showStatus({ serving, problem, versions, experiment, drift }) {
  $("serving").textContent = [serving ? `Version ${serving} is serving.` : "No version is serving.", problem && `The store is not followed: ${problem}`].filter(Boolean).join(" ");
  fill("versions", ["Version", "Role", "Gate", "Trained", "AUC", "Log loss", "On the test rows of"], versions.toReversed().map((entry) =>
    [String(entry.version), entry.status, verdict(entry), entry.created?.replace("T", " ").slice(0, 16) ?? "-", fixed(entry.metrics?.auc), fixed(entry.metrics?.log_loss), entry.test_rows_of ? `version ${entry.test_rows_of}` : "-"]));
  $("experiment").textContent = experiment
    ? `Experiment ${experiment.number}: ${percent(experiment.share)} of ${experiment.by} values get version ${experiment.version}. Compare its arms with: widerank experiment report LOG_DIR`
    : "No experiment is running.";
  fill("drift", ["Feature", "Values", "Unknown", "in training", "Missing", "in training"], drift.map((of) =>
    [of.feature, of.values.toLocaleString("en"), rate(of.unknown, of.training_unknown), percent(of.training_unknown), rate(of.missing, of.training_missing), percent(of.training_missing)]));
}
