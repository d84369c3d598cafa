// Receives webhooks over HTTPS, verifies them with the `standardwebhooks` package, and prints each event.
//
//   WEBHOOK_SECRET=whsec_… TLS_PEM=key-and-certificate.pem PORT=8443 node receiver.js

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { Webhook, WebhookVerificationError } from "standardwebhooks";

const MAX_BODY_BYTES = 2 << 20;
const { WEBHOOK_SECRET = "", TLS_PEM = "", PORT = "0" } = process.env;
const webhook = new Webhook(WEBHOOK_SECRET);

/** The ids of deliveries that were handled. A real receiver keeps them in its database. @type {Set<string>} */
const handled = new Set();

/**
 * @param {Buffer} body The bytes as they arrived: parsing and writing them again would change the signature.
 * @param {Record<string, string>} headers
 * @returns {number} The status to answer with.
 */
function receive(body, headers) {
  let event;
  try {
    event = webhook.verify(body, headers);
  } catch (error) {
    if (error instanceof WebhookVerificationError) return 401;
    throw error;
  }
  if (!handled.has(headers["webhook-id"])) {
    console.log(JSON.stringify(event));
    handled.add(headers["webhook-id"]);
  }
  return 204;
}

const pem = readFileSync(TLS_PEM);
const server = createServer({ key: pem, cert: pem }, (request, response) => {
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    response.writeHead(413, { connection: "close" }).end();
    return;
  }
  /** @type {Buffer[]} */
  const chunks = [];
  const headers = /** @type {Record<string, string>} */ (request.headers);
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => response.writeHead(receive(Buffer.concat(chunks), headers)).end());
});
server.listen(Number(PORT), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on https://127.0.0.1:${port}`);
});
