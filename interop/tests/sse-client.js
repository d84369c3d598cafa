// Follows a stream as a typical user of each client would, parsing every message that it is handed as JSON.
// Usage: TIDINGS_KEY=… node sse-client.js CLIENT URL. It prints each message's type, and ends at any fault.

import { fetchEventSource } from "@microsoft/fetch-event-source";

const [client, url] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.TIDINGS_KEY}` };

function print(message) {
  try {
    console.log(JSON.parse(message.data).type);
  } catch (error) {
    console.log(`failed: ${error}`);
    process.exit(1);
  }
}

if (client === "fetch-event-source") {
  // It is written for browsers.
  globalThis.window = globalThis;
  globalThis.document = new EventTarget();
  await fetchEventSource(url, { headers, onmessage: print });
  console.log("failed: it stopped");
} else {
  const { EventSource } = await import(client);
  const events = new EventSource(url, {
    fetch: (input, init) => fetch(input, { ...init, headers: { ...init.headers, ...headers } }),
  });
  // Version 5 lets the process end while it waits to reconnect.
  setInterval(() => {}, 60_000);
  events.onmessage = print;
  // A user needs no such listener. The test learns from it that the position has arrived.
  events.addEventListener("position", print);
  events.onerror = () => events.readyState === EventSource.CLOSED && console.log("failed: it gave up");
}
