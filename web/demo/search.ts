import type { Tokenizer } from "@huggingface/tokenizers";
import type { Model } from "../src";

const MOST_TOKENS = 256;
const BATCH = 32;

/** A unit vector for each text: the direction of the mean of its tokens' states. */
async function embedBatch(model: Model, tokenizer: Tokenizer, texts: string[]): Promise<Float32Array[]> {
  // A long text keeps its closing token.
  const rows = texts.map((text) =>
    tokenizer.encode(text).ids.filter((_, i, all) => i < MOST_TOKENS - 1 || i === all.length - 1),
  );
  const length = Math.max(...rows.map((row) => row.length));
  const table = (cell: (row: number[], i: number) => number): { data: number[]; shape: number[] } => ({
    data: rows.flatMap((row) => Array.from({ length }, (_, i) => (i < row.length ? cell(row, i) : 0))),
    shape: [rows.length, length],
  });
  const outputs = await model.run({
    input_ids: table((row, i) => row[i]),
    attention_mask: table(() => 1),
    token_type_ids: table(() => 0),
  });
  const [{ data, shape }] = Object.values(outputs);
  const width = shape[2];
  return rows.map((row, number) => {
    const sum = new Float32Array(width);
    for (let i = 0; i < row.length * width; i++) sum[i % width] += Number(data[number * length * width + i]);
    const norm = Math.hypot(...sum);
    return sum.map((x) => x / norm);
  });
}

/** The cosine between the query and each sentence. */
export async function scores(
  model: Model,
  tokenizer: Tokenizer,
  query: string,
  sentences: string[],
): Promise<number[]> {
  const texts = [query, ...sentences];
  const vectors: Float32Array[] = [];
  for (let first = 0; first < texts.length; first += BATCH)
    vectors.push(...(await embedBatch(model, tokenizer, texts.slice(first, first + BATCH))));
  return vectors.slice(1).map((vector) => vector.reduce((sum, x, i) => sum + x * vectors[0][i], 0));
}
