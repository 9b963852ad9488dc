import type { Model } from "../src";

const CANDIDATES = 40;

/** One of the likeliest tokens. */
function draw(logits: Float32Array, temperature: number): number {
  const best: number[] = [];
  for (const [token, logit] of logits.entries()) {
    if (best.length === CANDIDATES && logit <= logits[best[CANDIDATES - 1]]) continue;
    best.splice(best.findLastIndex((other) => logits[other] >= logit) + 1, 0, token);
    best.length = Math.min(best.length, CANDIDATES);
  }
  if (temperature === 0) return best[0];
  const weights = best.map((token) => Math.exp((logits[token] - logits[best[0]]) / temperature));
  let rest = Math.random() * weights.reduce((a, b) => a + b);
  return best.find((_, i) => (rest -= weights[i]) <= 0) ?? best[0];
}

/** The tokens that follow the prompt, until the model's context is full. Its cache holds all but the last. */
export async function* continuation(
  model: Model,
  prompt: number[],
  temperature: number,
): AsyncGenerator<number> {
  await model.reset();
  let tokens = prompt;
  let room = model.sizes.count.most;
  do {
    const { logits } = await model.run({ tokens: { data: tokens, shape: [1, tokens.length] } });
    room -= tokens.length;
    tokens = [draw(logits.data as Float32Array, temperature)];
    yield tokens[0];
  } while (room > 0);
}
