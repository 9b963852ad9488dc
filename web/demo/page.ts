// All text goes into the page through textContent.
import type { Reply, Request, Task } from "./messages";

function find<T extends Element>(kind: new () => T, selector: string): T {
  const element = document.querySelector(selector);
  if (element instanceof kind) return element;
  throw new Error(`the page lacks ${selector}`);
}

function showRanking(ranking: { sentence: string; score: number }[]): void {
  const rows = ranking.map(({ sentence, score }) => {
    const row = document.createElement("li");
    const text = Object.assign(document.createElement("span"), { textContent: sentence });
    row.append(text, Object.assign(document.createElement("data"), { textContent: score.toFixed(2) }));
    row.style.setProperty("--share", `${Math.max(score, 0) * 100}%`);
    return row;
  });
  find(HTMLElement, "#ranking").replaceChildren(...rows);
}

/** Joins a form to its worker. */
function connect(task: Task, request: () => Request): void {
  const form = find(HTMLFormElement, `#${task}`);
  const button = find(HTMLButtonElement, `#${task} button`);
  const progress = find(HTMLProgressElement, `#${task} progress`);
  const status = find(HTMLElement, `#${task} [role=status]`);
  const label = button.textContent;
  const worker = new Worker("worker.js", { type: "module", name: task });
  let isLoaded = false;
  let isBusy = false;
  const setBusy = (busy: boolean): void => {
    isBusy = busy;
    button.disabled = !isLoaded || (busy && task === "search");
    button.textContent = busy && task === "generate" ? "Stop" : label;
    button.formNoValidate = busy;
  };

  form.onsubmit = (event) => {
    event.preventDefault();
    worker.postMessage(isBusy ? ({ type: "stop" } satisfies Request) : request());
    status.textContent = "Working; the first run also compiles kernels";
    setBusy(true);
  };
  worker.onmessage = ({ data: reply }: MessageEvent<Reply>) => {
    if ("status" in reply) status.textContent = reply.status;
    status.classList.toggle("failed", reply.type === "failed");
    progress.hidden = reply.type !== "progress";
    if (reply.type === "progress") {
      progress.value = reply.loaded / reply.total;
      status.textContent = `${(reply.loaded / 1e6).toFixed(0)} of ${(reply.total / 1e6).toFixed(0)} MB`;
    } else if (reply.type === "ranking") {
      showRanking(reply.ranking);
    } else if (reply.type === "text") {
      find(HTMLElement, "#continuation").textContent = reply.text;
    } else {
      isLoaded ||= reply.type === "ready";
      setBusy(false);
    }
    if (reply.type !== "ready") return;
    find(HTMLElement, "#adapter").textContent = `Adapter: ${reply.adapter}`;
    if (task === "search") form.requestSubmit();
  };
}

connect("search", () => ({
  type: "search",
  query: find(HTMLInputElement, "#query").value,
  sentences: find(HTMLTextAreaElement, "#sentences")
    .value.split("\n")
    .filter((line) => line.trim()),
}));

connect("generate", () => {
  const prompt = find(HTMLTextAreaElement, "#prompt").value;
  find(HTMLElement, "#beginning").textContent = prompt;
  find(HTMLElement, "#continuation").textContent = "";
  return {
    type: "generate",
    prompt,
    count: find(HTMLInputElement, "#count").valueAsNumber,
    temperature: find(HTMLInputElement, "#temperature").valueAsNumber,
  };
});
