// Prints an organization's events as they come. It reconnects by itself, and misses and repeats nothing.
// Usage: TIDINGS_KEY=… node follow.js http://127.0.0.1:8484, with an organization key or a session token.

import { EventSource } from "eventsource";

const events = new EventSource(`${process.argv[2]}/api/events/stream?after=0`, {
  fetch: (url, init) =>
    fetch(url, { ...init, headers: { ...init.headers, authorization: `Bearer ${process.env.TIDINGS_KEY}` } }),
});

events.onmessage = (message) => {
  const event = JSON.parse(message.data);
  console.log(event.sequence, event.summary);
};

events.onerror = (error) => {
  if (events.readyState === EventSource.CLOSED) {
    console.error(`The server refused the stream: ${error.code}`);
    process.exitCode = 1;
  }
};
