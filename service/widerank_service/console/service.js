// Calling the service. The key lasts as long as the browser's tab.

const KEY = "widerank key";
const TIMEOUT_MS = 10_000;

export const savedKey = () => sessionStorage.getItem(KEY) ?? "";
export const saveKey = (key) => sessionStorage.setItem(KEY, key.trim());

// A header holds bytes, so any character of a key goes as UTF-8.
export const bearer = () => `Bearer ${String.fromCharCode(...new TextEncoder().encode(savedKey()))}`;

// Rejects with {status, message, field}. The status is 0 if no answer came.
export async function call(path, body) {
  const options = { headers: savedKey() ? { Authorization: bearer() } : {}, signal: AbortSignal.timeout(TIMEOUT_MS) };
  let response, text;
  try {
    response = await fetch(new URL(`../${path}`, import.meta.url), body ? { ...options, method: "POST", body: JSON.stringify(body) } : options);
    text = await response.text();
  } catch (error) {
    throw { status: 0, message: error.name === "TimeoutError" ? "The service does not answer." : "The service cannot be reached." };
  }
  const content = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
  if (!response.ok) throw { status: response.status, message: `The service answered with status ${response.status}.`, ...content.error };
  return { content, headers: response.headers };
}
