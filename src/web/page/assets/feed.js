// Asking towline, and asking again while the page is visible.

const INTERVAL = 2000;
/** An answer that takes longer marks what is shown as stale, and is still waited for. */
const SLOW = 10000;
const DEADLINE = 60000;
const TOKEN = "towline token";

/**
 * `towline ui` puts its token in the first address. It is taken out, so that the address can be shared. Any site can
 * link here with some token, so one that towline refuses does not replace the stored one.
 */
export async function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.hash);
  const options = { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(DEADLINE) };
  const reply = await fetch("page/overview.json", options).catch(() => null);
  if (reply && reply.status !== 401) localStorage.setItem(TOKEN, token);
}

/** A browser that blocks storage can still show the served page, which has no token. */
function authorization() {
  try {
    const token = localStorage.getItem(TOKEN);
    return token ? { Authorization: `Bearer ${token}` } : {};
  } catch {
    return {};
  }
}

function sentence(text) {
  const start = text.startsWith("towline") ? text : `${text[0].toUpperCase()}${text.slice(1)}`;
  return /[.?]$|\n/.test(start) ? start : `${start}.`;
}

/** Gives `{data, tag}`, `{}` if the answer still has the tag, or `{failure: {message, forbidden}}`. */
export async function ask(url, { tag, body } = {}) {
  const headers = { ...authorization(), ...(tag && { "If-None-Match": tag }) };
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } };
  try {
    const reply = await fetch(url, { headers, ...post, signal: AbortSignal.timeout(DEADLINE) });
    if (reply.status === 304) return {};
    const data = await reply.json();
    if (reply.ok) return { data, tag: reply.headers.get("ETag") };
    return { failure: { message: sentence(data.error), forbidden: data.forbidden } };
  } catch {
    return { failure: { message: "towline is not answering.", isSilent: true } };
  }
}

/** The newest answer from one URL. After a failure, `data` is the last that could be read. */
export class Feed {
  data = null;
  failure = null;
  readAt = null;
  #url = "";
  #tag = "";
  #timer = 0;
  /** Counts the requests, so that a late answer is dropped. */
  #serial = 0;
  #changed;

  constructor(changed) {
    this.#changed = changed;
  }

  /** An empty URL stops it. With `keepsData`, the old answer stays until the new one is there. */
  follow(url, keepsData = false) {
    if (url === this.#url) return;
    this.#url = url;
    this.#tag = "";
    this.failure = null;
    if (!keepsData) this.data = null;
    this.poll();
  }

  async poll() {
    clearTimeout(this.#timer);
    const serial = ++this.#serial;
    if (!this.#url || document.hidden) return;
    const slow = setTimeout(() => serial === this.#serial && this.#fail({ message: "towline is slow to answer." }), SLOW);
    const { data, tag, failure } = await ask(this.#url, { tag: this.#tag });
    clearTimeout(slow);
    if (serial !== this.#serial) return;
    this.#timer = setTimeout(() => this.poll(), INTERVAL);
    if (failure) return this.#fail(failure);
    const isNews = Boolean(data || this.failure);
    Object.assign(this, { data: data ?? this.data, failure: null, readAt: new Date() });
    if (data) this.#tag = tag;
    if (isNews) this.#changed();
  }

  #fail(failure) {
    this.failure = failure;
    this.#changed();
  }
}
