// The official JavaScript SDK as a filter on JSON. `publish` sends an event; `read` validates and shows a request.

import { readFileSync } from "node:fs";
import { CloudEvent, emitterFor, HTTP, httpTransport } from "cloudevents";

const input = JSON.parse(readFileSync(0, "utf8"));

if (process.argv[2] === "publish") {
  const data = input.bytes ? Uint8Array.from(input.bytes) : input.data;
  const emit = emitterFor(httpTransport(input.url), { mode: input.mode });
  const answer = await emit(new CloudEvent({ ...input.attributes, data }), { headers: input.headers });
  console.log(answer.body);
} else {
  const event = HTTP.toEvent(input);
  event.validate();
  const { data, ...attributes } = event;
  console.log(JSON.stringify(ArrayBuffer.isView(data) ? { attributes, bytes: [...data] } : { attributes, data }));
}
