"""GGUF headers, as the format's specification lays them out."""

import random
import struct


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value):
    if isinstance(value, list):
        items = [_typed(item) for item in value]
        kind = items[0][0] if items else 0
        return 9, struct.pack("<IQ", kind, len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, string(value)
    kind, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return kind, struct.pack(f"<{code}", value)


def header(keys, tensors=()):
    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for key, value in keys.items():
        kind, content = _typed(value)
        data += string(key) + struct.pack("<I", kind) + content
    return data + b"".join(tensors)


def model(width):
    return header({"general.architecture": "qwen35", "qwen35.embedding_length": width})


def adapter(seed=0, architecture="llama", layers=range(10, 20), kind="adapter"):
    """A real LoRA for SmolLM2-135M. Its noise is harmless at scale 0.1, and ruins it at 100."""
    noise, rank = random.Random(seed), 4
    rows, data = [], b""
    for layer in layers:
        for part, (width, height) in {"a": (1536, rank), "b": (rank, 576)}.items():
            name = string(f"blk.{layer}.ffn_down.weight.lora_{part}")
            rows.append(name + struct.pack("<IQQIQ", 2, width, height, 0, len(data)))
            values = [noise.gauss(0, 0.1) for _ in range(width * height)]
            data += struct.pack(f"<{len(values)}f", *values)
    keys = {"general.architecture": architecture, "general.type": kind, "adapter.type": "lora"}
    head = header(keys | {"adapter.lora.alpha": float(rank)}, rows)
    return head + bytes(-len(head) % 32) + data


def projector(width):
    return header({"general.architecture": "clip", "clip.vision.projection_dim": width})
