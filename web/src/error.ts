export type ErrorKind = "file" | "input" | "index" | "unsupported" | "device" | "memory";

/** Every error of the player. The message names the cause, in words that a page can show. */
export class TreadleError extends Error {
  override name = "TreadleError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

export function check(holds: unknown, kind: ErrorKind, message: string): asserts holds {
  if (!holds) throw new TreadleError(kind, message);
}

export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
