// Reads a file as it arrives, and checks every byte of it.
import xxhash, { type XXHashAPI } from "xxhash-wasm";
import { check, reasonOf, TreadleError } from "./error";
import { type Manifest, roundUp } from "./format";

export type Source = string | URL | Response | Blob | BufferSource | ReadableStream<Uint8Array>;

export interface Progress {
  loaded: number;
  total: number;
}

type Bytes = Uint8Array<ArrayBuffer>;

const SIGNATURE = "\x89TREADLE";
const VERSION = 1n;
const HEADER_BYTES = 32;
const MOST_MANIFEST_BYTES = 64 << 20;
const PIECE_BYTES = 2 << 20;

/** What a blob takes in the file. */
export function storedBytes(bytes: number): number {
  return roundUp(bytes, 256);
}

async function streamOf(source: Source, signal?: AbortSignal): Promise<ReadableStream<Uint8Array>> {
  if (source instanceof ReadableStream) return source;
  if (source instanceof Blob) return source.stream();
  if (typeof source === "string" || source instanceof URL) {
    const url = String(source);
    source = await fetch(source, { signal }).catch((error: unknown) => {
      signal?.throwIfAborted();
      throw new TreadleError("file", `cannot fetch ${url}: ${reasonOf(error)}`);
    });
  }
  if (!(source instanceof Response)) return new Blob([source]).stream();
  check(source.ok && source.body, "file", `cannot fetch ${source.url}: the server answered ${source.status}`);
  return source.body;
}

export class Container {
  private rest: Uint8Array = new Uint8Array();
  private position = 0;
  private total = 0;

  private constructor(
    private readonly reader: ReadableStreamDefaultReader<Uint8Array>,
    private readonly hashes: XXHashAPI,
    private readonly onProgress?: (progress: Progress) => void,
    private readonly signal?: AbortSignal,
  ) {}

  static async open(
    source: Source,
    onProgress?: (progress: Progress) => void,
    signal?: AbortSignal,
  ): Promise<Container> {
    const [stream, hashes] = await Promise.all([streamOf(source, signal), xxhash()]);
    return new Container(stream.getReader(), hashes, onProgress, signal);
  }

  async manifest(): Promise<Manifest> {
    const header = new Uint8Array(HEADER_BYTES);
    for (let i = 0; i < SIGNATURE.length; i++) {
      await this.fill(header.subarray(i, i + 1));
      check(header[i] === SIGNATURE.charCodeAt(i), "file", "it is not a .treadle file");
    }
    await this.fill(header.subarray(SIGNATURE.length));
    const [, version, bytes, checksum] = new BigUint64Array(header.buffer);
    const newer = `the file has format version ${version.toString()}, and this player reads up to ${VERSION.toString()}`;
    check(version <= VERSION, "unsupported", `${newer}; use a newer one`);
    check(
      version > 0 && bytes <= MOST_MANIFEST_BYTES,
      "file",
      "the file is corrupted: its header is not valid",
    );
    const text = await this.fill(new Uint8Array(Number(bytes)));
    check(
      this.hashes.h64Raw(text) === checksum,
      "file",
      "the file is corrupted: its manifest fails its checksum",
    );
    const manifest = JSON.parse(new TextDecoder().decode(text)) as Manifest;
    this.total = manifest.blobs.reduce((sum, blob) => sum + storedBytes(blob.bytes), this.position);
    return manifest;
  }

  /** Hands on the next blob, with its padding, in pieces that last only until `take` is done. */
  async blob(entry: Manifest["blobs"][number], take?: (piece: Bytes, at: number) => unknown): Promise<void> {
    const [start, size] = [this.position, storedBytes(entry.bytes)];
    const scratch = new Uint8Array(Math.min(size, PIECE_BYTES));
    const hash = this.hashes.create64();
    for (let at = 0; at < size; at += scratch.length) {
      const piece = await this.fill(scratch.subarray(0, size - at));
      hash.update(piece);
      await take?.(piece, at);
      this.onProgress?.({ loaded: this.position, total: this.total });
    }
    const damage = `the file is corrupted: the ${entry.bytes} bytes from ${start} fail their checksum`;
    check(hash.digest() === BigInt(`0x${entry.checksum}`), "file", damage);
  }

  async text(entry: Manifest["blobs"][number]): Promise<string> {
    const bytes = new Uint8Array(storedBytes(entry.bytes));
    await this.blob(entry, (piece, at) => {
      bytes.set(piece, at);
    });
    return new TextDecoder().decode(bytes.subarray(0, entry.bytes));
  }

  async checkEnd(): Promise<void> {
    check(!(await this.hasMore()), "file", "the file is corrupted: more bytes follow its end");
  }

  close(): void {
    // A stream that has failed says so again here.
    this.reader.cancel().catch(() => undefined);
  }

  private async hasMore(): Promise<boolean> {
    while (this.rest.length === 0) {
      const { done, value } = await this.reader.read().catch((error: unknown) => {
        this.signal?.throwIfAborted();
        throw new TreadleError(
          "file",
          `the download failed after ${this.position} bytes: ${reasonOf(error)}`,
        );
      });
      if (done) return false;
      this.rest = value;
    }
    return true;
  }

  private async fill(target: Bytes): Promise<Bytes> {
    this.signal?.throwIfAborted();
    for (let at = 0; at < target.length;) {
      check(await this.hasMore(), "file", `the file is truncated: it ends after ${this.position} bytes`);
      const part = this.rest.subarray(0, target.length - at);
      target.set(part, at);
      this.rest = this.rest.subarray(part.length);
      at += part.length;
      this.position += part.length;
    }
    return target;
  }
}
