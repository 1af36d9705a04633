"""The codecs, in the framings that Kafka's Java client writes."""

import gzip
import struct

import lz4.frame
import snappy
import xxhash
import zstandard

from .binary import Reader

# In the order of their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
_XERIAL_CHUNK = 32 * 1024


def compress(codec: str, data: bytes) -> bytes:
    match codec:
        case "none":
            return data
        case "gzip":
            return gzip.compress(data, compresslevel=6)
        case "snappy":
            starts = range(0, len(data), _XERIAL_CHUNK)
            chunks = (snappy.compress(data[at : at + _XERIAL_CHUNK]) for at in starts)
            return XERIAL_HEADER + b"".join(struct.pack(">i", len(c)) + c for c in chunks)
        case "lz4":
            return lz4.frame.compress(data, block_linked=False, store_size=False)
        case "zstd":
            return zstandard.ZstdCompressor(write_content_size=False).compress(data)
    raise ValueError(f"unknown codec {codec}")


def decompress(codec: str, data: bytes) -> bytes:
    match codec:
        case "none":
            return data
        case "gzip":
            return gzip.decompress(data)
        case "snappy" if data.startswith(XERIAL_HEADER):
            reader = Reader(data[len(XERIAL_HEADER) :])
            chunks = []
            while reader.left:
                chunks.append(snappy.decompress(reader.take(reader.number("i"))))
            return b"".join(chunks)
        case "snappy":
            return snappy.decompress(data)
        case "lz4":
            return lz4.frame.decompress(data)
        case "zstd":
            return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
    raise ValueError(f"unknown codec {codec}")


def with_lz4_header_checksum(frame: bytes, magic: int) -> bytes:
    """Sets the header checksum: message format 0 hashes the frame's magic number in, by mistake."""
    end = 14 if frame[4] & 0x08 else 6
    checksum = xxhash.xxh32(frame[0 if magic == 0 else 4 : end]).intdigest() >> 8 & 0xFF
    return frame[:end] + bytes([checksum]) + frame[end + 1 :]
