// Prints the schemas that zod writes, each with samples and whether zod itself accepts them.

import * as z from "zod";

const durations = ["P1W", "P1Y2D", "PT1.5S", "PT1H30S", "P", "PT", "P1DT", "P1W1D", "-P1.5D", "P1.5DT1H", "1D"];
const hosts = ["example.com", "a-b.example", "localhost", "-a.example", "a..b", "", "a.".repeat(127) + "aa"];
const cases = {
  duration: [z.iso.duration(), durations],
  extendedDuration: [z.string().regex(z.regexes.extendedDuration), durations],
  hostname: [z.hostname(), hosts],
  domain: [z.string().regex(z.regexes.domain), hosts],
  emoji: [z.emoji(), ["🎉", "🇵🇱", "1️⃣", "1", "a🎉"]],
  iban: [z.string().regex(z.regexes.iban), ["DE89370400440532013000", "DE00370400440532013000"]],
  email: [z.email(), ["a.b@example.com", "a..b@example.com"]],
  datetime: [z.iso.datetime(), ["2024-02-29T10:00:00.5Z", "2026-02-29T10:00:00Z"]],
  integer: [z.int(), [2 ** 53 - 1, 2 ** 53, 1.5]],
  cents: [z.number().multipleOf(0.01), [19.99, 19.999]],
  record: [z.record(z.hostname(), z.int()), [{ "a.example": 1 }, { "-a": 1 }, { a: "b" }]],
  looseRecord: [z.looseRecord(z.hostname(), z.int()), [{ "a.example": 1 }, { "-a": "b" }, { a: "b" }]],
};

const written = Object.entries(cases).map(([name, [type, samples]]) => ({
  name,
  schema: z.toJSONSchema(type),
  samples: samples.map((data) => [data, type.safeParse(data).success]),
}));
console.log(JSON.stringify(written));
