// Uses the types that openapi-typescript makes. test_generated_clients.py puts them beside this file, and compiles both.

import createClient from "openapi-fetch";
import type { components, paths } from "./tidings.js";

const [baseUrl, key, receiver] = process.argv.slice(2);
const headers = { authorization: `Bearer ${key}`, "x-organization-id": "acme" };
const api = createClient<paths>({ baseUrl, headers });

async function ok<Data>(request: Promise<{ data?: Data; error?: components["schemas"]["Problem"] }>): Promise<Data> {
  const { data, error } = await request;
  if (data === undefined) throw new Error(error?.detail);
  return data;
}

const project = { params: { path: { id: "project" } } };
await ok(api.PUT("/api/resources/{id}", { ...project, body: { attributes: { tier: "gold" } } }));
const described = { schema: { type: "object" }, notify: { title: "Paid" } };
await ok(api.PUT("/api/event-types/{name}", { params: { path: { name: "order.paid" } }, body: described }));
await ok(api.POST("/api/organizations/{id}/sessions", { params: { path: { id: "acme" } }, body: { userId: "u" } }));

const fields = { url: receiver, eventTypes: ["order.*"], filter: { "/data/total": [12] } };
const endpoint = await ok(api.POST("/api/webhooks", { body: fields }));
const path = { id: endpoint.id };
await ok(api.PATCH("/api/webhooks/{id}", { params: { path }, body: { description: "Orders" } }));

const event = { type: "order.paid", resourceId: "project", data: { total: 12 } };
await ok(api.POST("/api/events", { body: event }));
const cloudEvent = { specversion: "1.0", id: "7", source: "/shop", type: "order.paid", region: "eu", data: {} };
await ok(api.POST("/api/events", { body: [cloudEvent] }));

const events = await ok(api.GET("/api/events", { params: { query: { type: ["order.*"] } } }));
const { error } = await api.GET("/api/webhooks/{id}", { params: { path: { id: "absent" } } });
const [newest, oldest] = events.data;
console.log(JSON.stringify([oldest.resource?.tier, newest.extensions?.region, error?.code]));

// The types refuse what the server would.
type NewEndpoint = components["schemas"]["NewEndpoint"];
export const refused: NewEndpoint[] = [
  // @ts-expect-error: it has no event types
  { type: "pull" },
  // @ts-expect-error: there is no such format
  { ...fields, format: "xml" },
  // @ts-expect-error: the field is misspelt
  { ...fields, orderd: true },
];
