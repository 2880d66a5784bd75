// Refreshes the dashboard every two seconds, and immediately after a click.

import * as api from "./api.js";
import { drawChart } from "./chart.js";
import { pill, prose, show } from "./dom.js";
import { followLog } from "./log.js";
import { showAlerts, showBatches, showJobs, showMachines, showTiles } from "./panels.js";

const MAX_JOBS = 200;

const chosen = { period: "day", batch: null, job: null };
let spend = null;
let wake = () => {};
let isStale = false;

function redrawChart() {
  if (spend) drawChart(spend[chosen.period], (chosen.period === "day" ? spend.daily : spend.monthly).budget_usd);
}

function askForToken(why) {
  document.querySelector("main").hidden = true;
  document.getElementById("sign-in").hidden = false;
  document.getElementById("refusal").replaceChildren(...prose(why));
  api.keepToken("");
  show("pulse");
}

async function showDetail(batch) {
  // The page of jobs is around the next job to start, where most changes happen.
  const from = Math.max(0, (batch?.next_index ?? 0) - MAX_JOBS * 0.75);
  const { jobs } = batch ? await api.json(`/v1/status/${batch.id}?from=${from}&limit=${MAX_JOBS}&costs=false`) : { jobs: [] };
  let job = jobs.find((it) => it.id === chosen.job);
  if (!job && chosen.job) [job] = (await api.json(`/v1/status/${chosen.job}?costs=false`)).jobs;
  job ??= jobs.find((it) => it.state === "running") ?? jobs.find((it) => it.state === "failed") ?? jobs[0];
  showJobs(jobs, job);
  await followLog(job);
}

async function refresh() {
  const [status, latest, health] = await Promise.all(["/v1/status", "/v1/spend", "/healthz"].map(api.json));
  const isAttended = health.role !== "none";
  document.querySelector("main").hidden = false;
  document.getElementById("sign-in").hidden = true;
  show("pulse", isAttended ? pill("good", "live") : pill("idle", "no coordinator"));
  spend = latest;
  const { batches } = status;
  const batch = batches.find((it) => it.id === chosen.batch) ?? batches.find((it) => it.counts.running) ?? batches[0];
  if (batch?.id !== chosen.batch) chosen.job = null;
  showAlerts(status, isAttended);
  showTiles(status, spend);
  redrawChart();
  showMachines(status);
  showBatches(status, batch?.id);
  await showDetail(batch);
}

function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  api.keepToken(token);
  history.replaceState(null, "", "/");
  wake();
}

document.addEventListener("click", ({ target }) => {
  const { period, batch, job } = target.closest("button")?.dataset ?? {};
  if (period) {
    chosen.period = period;
    for (const it of document.querySelectorAll("[data-period]")) it.ariaPressed = it.dataset.period === period;
    redrawChart();
  } else if (batch || job) {
    Object.assign(chosen, { batch: batch ?? job.split(".")[0], job });
    document.getElementById("detail").scrollIntoView({ block: "nearest", behavior: "smooth" });
    isStale = true;
    wake();
  }
});
document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  api.keepToken(document.getElementById("token").value);
  event.target.reset();
  wake();
});
addEventListener("hashchange", takeTokenFromAddress);
addEventListener("resize", redrawChart);

takeTokenFromAddress();
if (!api.hasToken()) askForToken("Paste a token from `stado token create`, or open the address that `stado dashboard` prints.");
for (;;) {
  isStale = false;
  try {
    if (api.hasToken() && !document.hidden) await refresh();
  } catch (error) {
    if (error instanceof api.Refused) askForToken(`Refused: ${error.message}.`);
    else show("pulse", pill("bad", `out of date: ${error.message}`.slice(0, 44)));
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, isStale ? 0 : 2000);
  });
}
