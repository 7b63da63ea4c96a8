const TIMEOUT_MS = 20_000;

export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useToken(token) {
  sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?")); // A header can carry nothing else.
}

export const hasToken = () => sessionStorage.getItem("token") !== null;

export async function get(path, query = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};
  const url = `api/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Failure(0, "the worker that serves this page does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Failure(response.status, answer?.error ?? `the server answered ${response.status}`);
}
