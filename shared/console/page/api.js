// Calls the server. Addresses are relative, so each carries the token.

import { t } from "./text.js";

export class Refusal extends Error {
  /**
   * @param {Failure} failure
   * @param {boolean} isConflict
   */
  constructor(failure, isConflict = false) {
    super(isConflict ? t.conflict : failure.message);
    this.sample = failure.sample;
    this.isConflict = isConflict;
  }
}

/**
 * @template {keyof Calls} K
 * @param {K} name
 * @param {Calls[K][0]} question
 * @returns {Promise<Calls[K][1]>}
 */
export async function ask(name, question) {
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    // A body that the server does not read could get the connection reset.
    body: question && JSON.stringify(question),
  };
  const response = await fetch(`api/${name}`, request).catch(() => {
    throw new Refusal({ message: t.unreachable });
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  const failure = isJson ? await response.json() : { message: await response.text() };
  throw new Refusal(failure, response.status === 409);
}

/** @param {TableId} id */
export const keyOf = (id) => JSON.stringify([id.cluster, id.database, id.schema, id.name]);

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
