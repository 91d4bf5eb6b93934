// The report of a service that has a key. This page's policy lets no script of the report run.

import { element } from "./dom.js";
import { call } from "./service.js";

try {
  const report = new DOMParser().parseFromString((await call("report")).content, "text/html");
  document.documentElement.replaceWith(report.documentElement);
} catch (error) {
  const advice = element("a", { href: ".." }, "Enter the API key in the console first.");
  document.body.append(error.status === 401 ? advice : error.message);
}
