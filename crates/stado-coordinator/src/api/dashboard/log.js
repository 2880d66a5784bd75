// The end of one attempt's log, as it grows.

import * as api from "./api.js";

const MAX_LOG_LENGTH = 200_000;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

let shown = {};

// Removes colours, and keeps only the last state of a progress bar, as a terminal does.
function plain(text) {
  const last = (line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(ESCAPES, "").split("\n").map(last).join("\n");
}

function placeholder(job) {
  if (!job) return "A job's log appears here.";
  return job.history.length ? "It has printed nothing." : `It has not started.${job.waiting ? ` Waiting: ${job.waiting}` : ""}`;
}

export async function followLog(job) {
  const pre = document.getElementById("log");
  const attempt = job?.history.at(-1);
  pre.dataset.placeholder = placeholder(job);
  if (shown.id !== attempt?.id) {
    shown = { id: attempt?.id, offset: 0, text: "", decoder: new TextDecoder() };
    pre.textContent = "";
  }
  if (!attempt || shown.offset === attempt.log_bytes) return;

  const size = await api.json(`/v1/attempts/${attempt.id}/log-size`);
  if (size === 0 && attempt.log_bytes) pre.dataset.placeholder = "Its log is no longer in the store.";
  if (size <= shown.offset) return;
  if (size - shown.offset > MAX_LOG_LENGTH) Object.assign(shown, { offset: size - MAX_LOG_LENGTH, text: "" });
  const part = await api.bytes(`/v1/attempts/${attempt.id}/log?offset=${shown.offset}`);
  shown.offset += part.byteLength;
  shown.text = (shown.text + shown.decoder.decode(part, { stream: true })).slice(-MAX_LOG_LENGTH);

  const isAtEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 30;
  const cut = shown.offset > MAX_LOG_LENGTH ? `… \`stado logs ${job.id}\` prints all of it\n` : "";
  pre.textContent = cut + plain(shown.text);
  if (isAtEnd) pre.scrollTop = pre.scrollHeight;
}
