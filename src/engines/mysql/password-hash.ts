import { createHash, randomBytes } from "node:crypto";

const ALPHABET = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const ROUNDS = 5000;

function digest(algorithm: string, ...parts: Buffer[]): Buffer {
  return createHash(algorithm).update(Buffer.concat(parts)).digest();
}

/** What MariaDB stores for mysql_native_password. */
export function nativeHash(password: string): string {
  const twice = digest("sha1", digest("sha1", Buffer.from(password)));
  return `*${twice.toString("hex").toUpperCase()}`;
}

/** What MySQL stores for caching_sha2_password: SHA-crypt, but with a longer salt than crypt libraries allow. */
export function cachingSha2Hash(password: string, salt = randomBytes(10).toString("hex")): string {
  const sha = (...parts: Buffer[]) => digest("sha256", ...parts);
  const [key, seasoning] = [Buffer.from(password), Buffer.from(salt)];
  const alternate = sha(key, seasoning, key);
  const byLengthBits = [...key.length.toString(2)].reverse().map((bit) => (bit === "1" ? alternate : key));
  let result = sha(key, seasoning, Buffer.alloc(key.length, alternate), ...byLengthBits);
  const keyBytes = Buffer.alloc(key.length, sha(Buffer.alloc(key.length ** 2, key)));
  const saltBytes = Buffer.alloc(salt.length, sha(Buffer.alloc(salt.length * (16 + result.readUInt8()), seasoning)));
  for (let round = 0; round < ROUNDS; round++) {
    const middle = [...(round % 3 ? [saltBytes] : []), ...(round % 7 ? [keyBytes] : [])];
    result = round % 2 ? sha(keyBytes, ...middle, result) : sha(result, ...middle, keyBytes);
  }
  return `$A$005$${salt}${cryptEncode(result)}`;
}

function cryptEncode(hash: Buffer): string {
  const groups = Array.from({ length: 10 }, (_, group) => [0, 10, 20].map((step) => (group * 21 + step) % 30));
  return [...groups, [31, 30]]
    .flatMap((places) => {
      const bits = places.reduce((value, place) => (value << 8) | hash.readUInt8(place), 0);
      return Array.from({ length: places.length + 1 }, (_, digit) => ALPHABET[(bits >> (6 * digit)) & 63]);
    })
    .join("");
}
