"""Takes a .treadle file apart as docs/format.md describes it, and damages one."""

import json
import struct

HEADER = struct.Struct("<8sQQQ")


def read(content):
    """The manifest, in which each blob gains its offset, and the blobs by number."""
    signature, _, length, _ = HEADER.unpack_from(content)
    assert signature == b"\x89TREADLE"
    at = HEADER.size + length
    manifest = json.loads(content[HEADER.size : at])
    blobs = {}
    for entry in manifest["blobs"]:
        entry["offset"] = at
        blobs[entry["number"]] = content[at : at + entry["bytes"]]
        at += -entry["bytes"] // 256 * -256
    assert at == len(content)
    return manifest, [blobs[number] for number in range(len(blobs))]


def damaged(content):
    """Copies with each kind of damage in each part, and a pattern for the message that each must get."""
    manifest, _ = read(content)
    inside = [40, *(entry["offset"] for entry in manifest["blobs"]), len(content) - 1]
    for at in (3, 20, *inside):
        yield content[:at], "truncated"
    for at in (16, 23, 24, *inside):
        yield content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :], "corrupted"
    yield content + b"\0", "corrupted"
    yield content[:8] + struct.pack("<Q", 2) + content[16:], "format version 2.*newer"
