// Plays .treadle files on WebGPU, in a page or a worker.
import { Container, type Progress, type Source, storedBytes } from "./container";
import { check, reasonOf, TreadleError } from "./error";
import type { Manifest, Plan } from "./format";
import { allows, type Feature, findAdapter, Gpu } from "./gpu";
import { Model } from "./model";

export type { ErrorKind } from "./error";
export type { DType } from "./format";
export type { TensorInfo } from "./model";
export type { Data, Input, Tensor } from "./tensors";
export type { Feature, Model, Progress, Source };
export { TreadleError };

export interface LoadOptions {
  /** Called as the file arrives, with counts of bytes. */
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
  /** Features of the adapter to do without. */
  disable?: readonly Feature[];
}

/** Weights that wait for the GPU are held in the browser's memory, up to this many bytes. */
const MOST_WAITING_BYTES = 64 << 20;

/** Plans come first in a file, and then kernels, which compile while the weights go to the GPU. */
async function receive(file: Container, manifest: Manifest, gpu: Gpu, chosen: number[]): Promise<Model> {
  const plans: Plan[] = [];
  const kernels = new Set<number>();
  const weights = new Set(manifest.state.map((state) => state.initial));
  const data = new Map<number, GPUBuffer>();
  const { queue } = gpu.device;
  let waiting = 0;
  for (const entry of manifest.blobs) {
    if (chosen.includes(entry.number)) {
      const plan = JSON.parse(await file.text(entry)) as Plan;
      for (const [i, number] of chosen.entries()) if (number === entry.number) plans[i] = plan;
      for (const { code } of plan.kernels) kernels.add(code);
      for (const { constant } of plan.buffers) weights.add(constant);
    } else if (kernels.has(entry.number)) {
      gpu.code.set(entry.number, await file.text(entry));
      if (gpu.code.size < kernels.size) continue;
      for (const [i, plan] of plans.entries())
        if (!manifest.programs[i].empty) compileCertainKernels(gpu, plan);
    } else if (weights.has(entry.number)) {
      const buffer = gpu.storage(storedBytes(entry.bytes));
      data.set(entry.number, buffer);
      await file.blob(entry, async (piece, at) => {
        queue.writeBuffer(buffer, at, piece);
        if ((waiting += piece.length) < MOST_WAITING_BYTES) return;
        waiting = 0;
        await queue.onSubmittedWorkDone();
      });
    } else {
      await file.blob(entry);
    }
  }
  await file.checkEnd();
  return new Model(gpu, manifest, plans, data);
}

/** Those that run at any sizes. */
function compileCertainKernels(gpu: Gpu, plan: Plan): void {
  for (const { variants } of plan.steps) {
    if (variants.length === 1)
      for (const { kernel } of variants[0].launches) void gpu.pipeline(plan.kernels[kernel]);
  }
}

/** Streams a .treadle file to the GPU, from a URL or from memory. */
export async function load(
  source: Source,
  { onProgress, signal, disable = [] }: LoadOptions = {},
): Promise<Model> {
  const adapter = await findAdapter();
  const file = await Container.open(source, onProgress, signal);
  let gpu: Gpu | undefined;
  try {
    const manifest = await file.manifest();
    const offers = manifest.programs.map(({ plans }) => plans.filter(({ target }) => target === "webgpu"));
    const reason = manifest.not_for_browsers ?? "compile it with the target webgpu";
    check(offers[0]?.length, "unsupported", `the file has no plan for browsers: ${reason}`);
    // The best come first.
    const chosen = offers.map((plans) => {
      const plan = plans.find(({ capabilities }) => allows(adapter, capabilities, disable));
      check(
        plan,
        "memory",
        `the model needs buffers of ${plans[0].capabilities.max_buffer_bytes} bytes, which this GPU lacks`,
      );
      return plan;
    });
    const opened = (gpu = await Gpu.open(
      adapter,
      chosen.map(({ capabilities }) => capabilities),
    ));
    return await opened.guarded(() =>
      receive(
        file,
        manifest,
        opened,
        chosen.map(({ plan }) => plan),
      ),
    );
  } catch (error) {
    gpu?.destroy();
    const isMalformed =
      error instanceof SyntaxError || error instanceof TypeError || error instanceof RangeError;
    throw isMalformed ? new TreadleError("file", `the file cannot be read: ${reasonOf(error)}`) : error;
  } finally {
    file.close();
  }
}
