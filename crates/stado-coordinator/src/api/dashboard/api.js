// The job API. The token lasts as long as the tab.

export class Refused extends Error {}

export function keepToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export function hasToken() {
  return Boolean(sessionStorage.getItem("token"));
}

async function get(path) {
  // Anything else could not be sent in a header, and is no token.
  const token = sessionStorage.getItem("token").replace(/[^!-~]/g, "?");
  const response = await fetch(path, {
    headers: { Authorization: `Bearer ${token}` },
    cache: "no-store",
    signal: AbortSignal.timeout(20000),
  }).catch(() => {
    throw new Error("Stado does not answer");
  });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: response.statusText }));
  throw response.status === 401 ? new Refused(message) : new Error(message);
}

export async function json(path) {
  return (await get(path)).json();
}

export async function bytes(path) {
  return (await get(path)).arrayBuffer();
}
