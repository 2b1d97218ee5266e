// What `javascript.rs` passes to the scripts, and what QuickJS has beyond the type checker's libraries.

declare function askHost(question: Uint8Array): Uint8Array;
/** A script's promise gives `{ value }`. */
declare function evaluate(code: Uint8Array, asModule?: true): Promise<{ value: unknown } | undefined>;
declare function runJobs(): void;
declare function startCrypto(): void;

interface Uint8Array {
  toBase64(): string;
  toHex(): string;
}

interface Uint8ArrayConstructor {
  fromBase64(text: string): Uint8Array;
  fromHex(text: string): Uint8Array;
}
