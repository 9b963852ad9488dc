// What the page and its workers tell each other. Each model has a worker.

export type Task = "search" | "generate";

export type Request =
  | { type: "search"; query: string; sentences: string[] }
  | { type: "generate"; prompt: string; count: number; temperature: number }
  | { type: "stop" };

export type Reply =
  | { type: "progress"; loaded: number; total: number }
  | { type: "ready"; adapter: string; status: string }
  | { type: "ranking"; ranking: { sentence: string; score: number }[] }
  | { type: "text"; text: string; status: string }
  | { type: "done"; status: string }
  | { type: "failed"; status: string };
