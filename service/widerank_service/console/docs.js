// The HTTP reference. The model's features and example need the key, so the document is read again once it is given.

import { bearer, savedKey, saveKey } from "./service.js";

const url = new URL("../openapi.json", import.meta.url).href;

const authorize = (original, system) => (given) => {
  if (given.key && given.key.value !== savedKey()) {
    saveKey(given.key.value);
    system.specActions.download(url);
  }
  return original(given);
};

const reference = SwaggerUIBundle({
  url,
  dom_id: "#reference",
  validatorUrl: null,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
  requestInterceptor(request) {
    if (request.url === url && savedKey()) request.headers.Authorization = bearer();
    return request;
  },
  // The document names no server, as only the browser knows where a proxy has put the service.
  responseInterceptor(response) {
    if (response.url === url && response.ok) {
      response.text = JSON.stringify({ ...response.body, servers: [{ url: new URL(".", url).href }] });
    }
    return response;
  },
  onComplete: () => savedKey() && reference.preauthorizeApiKey("key", savedKey()),
});
