// Loads the model that the worker is named for, and answers the page's requests.
import { Tokenizer } from "@huggingface/tokenizers";
import { load, type Model } from "../src";
import { reasonOf } from "../src/error";
import { continuation } from "./generate";
import type { Reply, Request } from "./messages";
import { scores } from "./search";

const task = self.name;
let isStopped = false;

function reply(message: Reply): void {
  postMessage(message);
}

function fail(error: unknown): void {
  reply({ type: "failed", status: `Failed: ${reasonOf(error)}` });
}

async function answer(model: Model, tokenizer: Tokenizer, request: Request): Promise<void> {
  isStopped = request.type === "stop";
  const began = performance.now();
  if (request.type === "search") {
    const found = await scores(model, tokenizer, request.query, request.sentences);
    const ranking = request.sentences.map((sentence, i) => ({ sentence, score: found[i] }));
    reply({ type: "ranking", ranking: ranking.sort((a, b) => b.score - a.score) });
    reply({
      type: "done",
      status: `${ranking.length} sentences in ${(performance.now() - began).toFixed(0)} ms`,
    });
  } else if (request.type === "generate") {
    const tokens: number[] = [];
    let [first, status] = [0, "The model ended the text at once"];
    for await (const token of continuation(
      model,
      tokenizer.encode(request.prompt).ids,
      request.temperature,
    )) {
      if (token === tokenizer.token_to_id("<|endoftext|>")) break;
      first ||= performance.now();
      const rate = tokens.length
        ? `, then ${((tokens.length * 1000) / (performance.now() - first)).toFixed(1)} a second`
        : "";
      status = `${tokens.push(token)} tokens: the first after ${(first - began).toFixed(0)} ms${rate}`;
      reply({
        type: "text",
        text: tokenizer.decode(tokens, { clean_up_tokenization_spaces: false }),
        status,
      });
      if (isStopped || tokens.length >= request.count) break;
    }
    reply({ type: "done", status });
  }
}

async function start(): Promise<void> {
  const began = performance.now();
  const json = async (name: string): Promise<object> =>
    (await fetch(`${task}/${name}.json`)).json() as object;
  const [model, vocabulary, settings] = await Promise.all([
    load(`${task}/model.treadle`, {
      onProgress: (progress) => {
        reply({ type: "progress", ...progress });
      },
    }),
    json("tokenizer"),
    json("tokenizer_config"),
  ]);
  const tokenizer = new Tokenizer(vocabulary, settings);
  onmessage = ({ data }: MessageEvent<Request>) => void answer(model, tokenizer, data).catch(fail);
  const { vendor, architecture, description } = model.device.adapterInfo;
  const status = `Loaded in ${((performance.now() - began) / 1000).toFixed(1)} s`;
  reply({ type: "ready", adapter: description || `${vendor} ${architecture}`, status });
}

start().catch(fail);
