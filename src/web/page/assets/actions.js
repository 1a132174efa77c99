// The dialog of `towline ui` that shows what a command will do, and does it only when told to.

import { h, show } from "./dom.js";
import { ask } from "./feed.js";
import { VERBS, button, command, failureNote } from "./parts.js";

const dialog = document.getElementById("dialog");
const form = document.getElementById("form");
/** `request` is that of the button, `preview` what it would do, and `result` what it has done. */
let state = null;

const verb = ({ action, keep }) => VERBS[keep ? "keep" : action];

function withFields(request) {
  const fields = request.action === "pause" ? [...new FormData(form)].filter(([, value]) => value) : [];
  return { ...request, ...Object.fromEntries(fields) };
}

function draw() {
  const { request, preview, result, failure, isBusy } = state;
  const isAsking = Boolean(preview) && !result;
  const details = isAsking && preview.details?.length > 0 && h("ul.effects", { tabindex: "0" }, preview.details.map((line) => h("li", line)));
  show("preview",
    h("h2", { id: "question" }, `${verb(request)}: `, h("span.dim", request.record)),
    h("div.said", { role: "status" },
      failure && failureNote(failure),
      isAsking && h("p", preview.summary),
      result && h("p.done", result.message),
      !preview && !failure && h("p.dim", "Finding out what this would do…")),
    details,
    isAsking && command(preview.command));
  document.getElementById("fields").hidden = !isAsking || request.action !== "pause";
  const isDeleting = request.action === "approve" && !request.keep;
  const attributes = { type: "submit", "data-key": "go", "aria-disabled": isBusy && "true" };
  show("answers",
    button("act", "close", "", { "data-key": "close" }, isAsking ? "Cancel" : "Close"),
    isAsking && h(`button.act.${isDeleting ? "danger" : "go"}`, attributes, isDeleting ? "Delete them" : verb(request)));
}

async function loadPreview(asked) {
  const { data, failure } = await ask("page/ui/preview", { body: withFields(asked.request) });
  asked.preview = data;
  if (failure) asked.failure = failure;
}

export async function openDialog(request) {
  const asked = { request };
  state = asked;
  form.reset();
  draw();
  dialog.showModal();
  await loadPreview(asked);
  if (state === asked) draw();
}

export const closeDialog = () => dialog.close();

/** `onDone` is called after each command that was carried out. */
export function listenToDialog(onDone) {
  form.addEventListener("change", () => loadPreview(state).then(draw));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const asked = state;
    if (asked.isBusy || !asked.preview || asked.result) return;
    Object.assign(asked, { isBusy: true, failure: null });
    draw();
    // A reason may have been typed since the preview.
    if (asked.request.action === "pause") await loadPreview(asked);
    if (asked.preview) {
      const { data, failure } = await ask("page/ui/act", { body: { ...withFields(asked.request), seal: asked.preview.seal } });
      Object.assign(asked, { result: data, failure });
      // What it would do may have changed, and is then shown anew.
      if (failure && !failure.forbidden) await loadPreview(asked);
    }
    asked.isBusy = false;
    if (asked.result) onDone();
    if (state !== asked) return;
    draw();
    form.querySelector("[data-action=close]").focus();
  });
}
