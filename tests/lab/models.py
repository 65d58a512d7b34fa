"""Full-size models that are a header and a hole. Their keys and shapes are the real ones'."""

import math
import re
import struct

from llamastead.settings.server import read_server
from tests.lab import gguf

F32, Q8_0, Q4_K, Q5_K, Q6_K, IQ3_XXS, IQ2_S, BF16, MXFP4 = 0, 8, 12, 13, 14, 18, 22, 30, 39
_BLOCKS = {
    F32: (1, 4),
    Q8_0: (32, 34),
    Q4_K: (256, 144),
    Q5_K: (256, 176),
    Q6_K: (256, 210),
    IQ2_S: (256, 82),
    BF16: (1, 2),
    IQ3_XXS: (256, 98),
    MXFP4: (32, 17),
}


class Model:
    """`body` is the type of most of its tensors, and `experts` that of its experts."""

    def __init__(self, architecture, vocabulary, keys, body=Q4_K, experts=Q4_K, tied=False):
        self.architecture, self.vocabulary = architecture, vocabulary
        self.body, self.experts = body, experts
        self.keys = {"attention.layer_norm_rms_epsilon": 1e-6, "vocab_size": vocabulary} | keys
        self.width = keys["embedding_length"]
        self.tensors = {}
        self.add("token_embd.weight", self.width, vocabulary)
        self.add("output_norm.weight", self.width)
        if not tied:
            self.add("output.weight", self.width, vocabulary)

    def add(self, name, *shape):
        kind = self.experts if "_exps.weight" in name else self.body
        if len(shape) == 1 or shape[0] % 32 or name.endswith("bias") or "gate_inp" in name:
            kind = F32
        self.tensors[name] = (shape, Q8_0 if shape[0] % _BLOCKS[kind][0] else kind)

    def retyped(self, pattern, kind):
        for name, (shape, old) in self.tensors.items():
            if re.search(pattern, name) and old != F32:
                self.tensors[name] = (shape, kind)
        return self

    def tokenizer(self):
        """As `extra`, for a model that a server is to answer with."""
        tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        tokens += [f"token{n}" for n in range(len(tokens), self.vocabulary)]
        return {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens}

    def block(self, number, **shapes):
        for name, shape in shapes.items():
            part = name.replace("__", ".")
            whole = part if part.endswith((".bias", ".scale", "ssm_a")) else f"{part}.weight"
            self.add(f"blk.{number}.{whole}", *(shape if isinstance(shape, tuple) else [shape]))

    def attention(self, number, heads, kv_heads, size, queries=1):
        width = self.width
        self.block(
            number,
            attn_norm=width,
            attn_q=(width, heads * size * queries),
            attn_k=(width, kv_heads * size),
            attn_v=(width, kv_heads * size),
            attn_output=(heads * size, width),
        )

    def dense(self, number, size, suffix=""):
        up, down = (self.width, size), (size, self.width)
        shapes = {"ffn_gate": up, "ffn_up": up, "ffn_down": down}
        self.block(number, **{name + suffix: shape for name, shape in shapes.items()})

    def mixture(self, number):
        count, size = self.keys["expert_count"], self.keys["expert_feed_forward_length"]
        up, down = (self.width, size, count), (size, self.width, count)
        router = (self.width, count)
        self.block(
            number, ffn_gate_inp=router, ffn_gate_exps=up, ffn_up_exps=up, ffn_down_exps=down
        )

    def parts(self, words=False, names=None, extra=None):
        """Its header, and the length of the file. With `words`, it has a vocabulary's 8 MB."""
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        keys = {"general.architecture": self.architecture, **keys, "tokenizer.ggml.model": "none"}
        if words:
            tokens = [f"token{n}" for n in range(self.vocabulary)]
            keys |= {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": tokens}
        rows, offset = [], 0
        for name in self.tensors if names is None else names:
            shape, kind = self.tensors[name]
            rank = struct.pack(f"<I{len(shape)}Q", len(shape), *shape)
            rows.append(gguf.string(name) + rank + struct.pack("<IQ", kind, offset))
            offset += -(-math.prod(shape) // _BLOCKS[kind][0] * _BLOCKS[kind][1] // 32) * 32
        header = gguf.header(keys | (extra or {}), rows)
        return header, -(-len(header) // 32) * 32 + offset

    def write(self, path, **options):
        header, size = self.parts(**options)
        with path.open("wb") as file:
            file.write(header)
            file.truncate(size)
        return path


def _basics(layers, width, heads, kv_heads, context, size=None):
    sizes = {"attention.key_length": size, "attention.value_length": size} if size else {}
    return sizes | {
        "block_count": layers,
        "context_length": context,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
    }


def _experts(count, used, size):
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": size}


def llama_8b(layers=32, vocabulary=128256, **types):
    keys = _basics(layers, 4096, 32, 8, 131072) | {"feed_forward_length": 14336}
    model = Model("llama", vocabulary, keys, **types)
    for n in range(layers):
        model.attention(n, 32, 8, 128)
        model.block(n, ffn_norm=4096)
        model.dense(n, 14336)
    return model


def qwen3(moe=False):
    """The 4B, or the 30B-A3B."""
    layers, width, kv_heads = (48, 2048, 4) if moe else (36, 2560, 8)
    keys = _basics(layers, width, 32, kv_heads, 40960, 128)
    keys |= (
        {"feed_forward_length": 6144} | _experts(128, 8, 768)
        if moe
        else {"feed_forward_length": 9728}
    )
    model = Model("qwen3moe" if moe else "qwen3", 151936, keys, tied=not moe)
    for n in range(layers):
        model.attention(n, 32, kv_heads, 128)
        model.block(n, ffn_norm=width, attn_q_norm=128, attn_k_norm=128)
        model.mixture(n) if moe else model.dense(n, 9728)
    return model


# Layers, width, feed-forward, heads, KV heads, and the recurrent layers' heads.
_HYBRIDS = {
    "4B": (32, 2560, 9216, 16, 4, 32),
    "9B": (32, 4096, 12288, 16, 4, 32),
    "27B": (64, 5120, 17408, 24, 4, 48),
    "35B": (40, 2048, None, 16, 2, 32),
}


def qwen35(name, mtp=False, **types):
    """Qwen3.5, 3.6 and 3.8 have the same shapes."""
    layers, width, feed_forward, heads, kv_heads, ranks = _HYBRIDS[name]
    inner = ranks * 128
    ssm = {"conv_kernel": 4, "state_size": 128, "group_count": 16}
    ssm |= {"time_step_rank": ranks, "inner_size": inner}
    keys = _basics(layers + mtp, width, heads, kv_heads, 262144, 256)
    keys |= {f"ssm.{key}": value for key, value in ssm.items()}
    keys |= {"full_attention_interval": 4, "rope.dimension_count": 64}
    keys |= {"rope.dimension_sections": [11, 11, 10, 0]} | (
        {"nextn_predict_layers": 1} if mtp else {}
    )
    shared = _experts(256, 8, 512) | {"expert_shared_feed_forward_length": 512}
    keys |= {"feed_forward_length": feed_forward} if feed_forward else shared
    model = Model(
        "qwen35" if feed_forward else "qwen35moe", 248320, keys, tied=name == "4B", **types
    )
    channels = 4096 + inner
    for n in range(layers + mtp):
        model.block(n, attn_norm=width, post_attention_norm=width)
        if (n + 1) % 4 == 0 or n == layers:
            model.attention(n, heads, kv_heads, 256, queries=2)
            model.block(n, attn_q_norm=256, attn_k_norm=256)
        else:
            model.block(
                n, attn_qkv=(width, channels), attn_gate=(width, inner), ssm_out=(inner, width)
            )
            model.block(n, ssm_conv1d=(4, channels), ssm_dt__bias=ranks, ssm_a=ranks, ssm_norm=128)
            model.block(n, ssm_beta=(width, ranks), ssm_alpha=(width, ranks))
        if feed_forward:
            model.dense(n, feed_forward)
        else:
            model.mixture(n)
            model.dense(n, 512, "_shexp")
            model.block(n, ffn_gate_inp_shexp=width)
    if mtp:
        model.block(
            layers, nextn__eh_proj=(2 * width, width), nextn__enorm=width, nextn__hnorm=width
        )
    return model


def gpt_oss_20b():
    keys = _basics(24, 2880, 64, 8, 131072, 64) | _experts(32, 4, 2880)
    keys |= {"attention.sliding_window": 128, "feed_forward_length": 2880}
    model = Model("gpt-oss", 201088, keys, body=Q8_0, experts=MXFP4)
    for n in range(24):
        model.attention(n, 64, 8, 64)
        model.mixture(n)
        model.block(
            n,
            post_attention_norm=2880,
            attn_sinks=64,
            attn_output__bias=2880,
            ffn_gate_inp__bias=32,
        )
        model.block(n, **{f"ffn_{part}_exps__bias": (2880, 32) for part in ("gate", "up", "down")})
    return model


def gemma4(name):
    """The "26B"-A4B, or the "E2B", whose last 20 layers share a cache."""
    small = name == "E2B"
    layers, width, heads, every, window = (
        (35, 1536, 8, 5, 512) if small else (30, 2816, 16, 6, 1024)
    )
    sliding = [(n + 1) % every != 0 for n in range(layers)]
    kv_heads = [1 if small else 8 if each else 2 for each in sliding]
    keys = _basics(layers, width, heads, 1 if small else kv_heads, 262144, 512) | {
        "feed_forward_length": 6144 if small else 2112,
        "attention.sliding_window": window,
        "attention.sliding_window_pattern": sliding,
        "attention.shared_kv_layers": 20 * small,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "embedding_length_per_layer_input": 256 * small,
    }
    model = Model("gemma4", 262144, keys | ({} if small else _experts(128, 8, 704)), tied=True)
    model.add("rope_freqs.weight", 256)
    if small:
        model.add("per_layer_token_embd.weight", 256 * layers, 262144)
        model.add("per_layer_model_proj.weight", width, 256 * layers)
        model.add("per_layer_proj_norm.weight", 256)
    for n in range(layers):
        size = 256 if sliding[n] else 512
        model.attention(n, heads, kv_heads[n], size)
        model.block(n, attn_q_norm=size, attn_k_norm=size, post_attention_norm=width)
        model.block(n, ffn_norm=width, post_ffw_norm=width)
        model.dense(n, keys["feed_forward_length"])
        if small:
            model.block(n, inp_gate=(width, 256), proj=(256, width), post_norm=width)
        else:
            model.mixture(n)
            model.block(n, ffn_gate_inp__scale=width, pre_ffw_norm_2=width)
            model.block(n, post_ffw_norm_1=width, post_ffw_norm_2=width)
    return model


def deepseek2(mla):
    """GLM-4.7-Flash; or DeepSeek-Coder-V2-Lite, in a conversion from before MLA."""
    layers, heads, size, used = (47, 20, 1536, 4) if mla else (27, 16, 1408, 6)
    shared, whole, value = (1, 256, 256) if mla else (2, 192, 128)
    keys = _basics(layers, 2048, heads, 1 if mla else 16, 163840) | _experts(64, used, size)
    keys |= {
        "attention.key_length": 576 if mla else 192,
        "attention.value_length": 512 if mla else 128,
    }
    keys |= {
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
        "feed_forward_length": 10240,
    }
    keys |= {"leading_dense_block_count": 1, "expert_shared_count": shared}
    if mla:
        keys |= {"attention.key_length_mla": 256, "attention.value_length_mla": 256}
        keys["attention.q_lora_rank"] = 768
    model = Model("deepseek2", 154880 if mla else 102400, keys, experts=Q4_K if mla else MXFP4)
    for n in range(layers):
        model.block(n, attn_norm=2048, attn_kv_a_norm=512, ffn_norm=2048)
        model.block(n, attn_kv_a_mqa=(2048, 576), attn_output=(heads * value, 2048))
        if mla:
            model.block(n, attn_q_a_norm=768, attn_q_a=(2048, 768), attn_q_b=(768, heads * whole))
            model.block(n, attn_k_b=(192, 512, heads), attn_v_b=(512, value, heads))
        else:
            model.block(n, attn_q=(2048, heads * whole), attn_kv_b=(512, heads * 256))
        if n:
            model.mixture(n)
        model.dense(n, *((size * shared, "_shexp") if n else [10240]))
    return model


def qwen_projector(model):
    """The BF16 one of Qwen3.5 and later."""
    width, inner, merged = 1152, 4304, 4608
    vision = _basics(27, width, 16, 16, 0) | {"feed_forward_length": inner}
    vision |= {"projection_dim": model.width, "image_size": 768, "patch_size": 16}
    vision |= {"spatial_merge_size": 2, "attention.layer_norm_epsilon": 1e-6}
    vision |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    keys = {f"vision.{key}": value for key, value in vision.items()}
    keys |= {"has_vision_encoder": True, "projector_type": "qwen3vl_merger", "use_gelu": True}
    projector = Model("clip", 1, keys | {"embedding_length": width})
    linear = {"mm.0": (merged, merged), "mm.2": (merged, model.width), "v.post_ln": (width,)}
    for n in range(27):
        block = {"attn_qkv": (width, 3 * width), "attn_out": (width, width)}
        block |= {"ffn_up": (width, inner), "ffn_down": (inner, width)}
        block |= {"ln1": (width,), "ln2": (width,)}
        linear |= {f"v.blk.{n}.{name}": shape for name, shape in block.items()}
    patches = ((16, 16, 3, width), F32)
    projector.tensors = {
        **{f"{n}.weight": (s, BF16 if len(s) > 1 else F32) for n, s in linear.items()},
        **{f"{n}.bias": (s[-1:], F32) for n, s in linear.items()},
        "v.patch_embd.weight": patches,
        "v.patch_embd.weight.1": patches,
        "v.patch_embd.bias": ((width,), F32),
        "v.position_embd.weight": ((width, 2304), F32),
    }
    return projector


# The profiles' files: their sizes on the Hub, and a mix of types that comes to about that.
PUBLISHED = {
    "Qwen3.5-35B-A3B-GGUF:UD-IQ3_XXS": (
        13080066688,
        lambda: qwen35("35B", body=Q6_K, experts=IQ2_S).retyped("down_exps", IQ3_XXS),
    ),
    "Qwen3.5-9B-GGUF:UD-Q4_K_XL": (
        5966095584,
        lambda: qwen35("9B", body=Q5_K).retyped("token_embd", Q4_K),
    ),
    "Qwen3.6-35B-A3B-GGUF:UD-Q4_K_M": (
        22134528992,
        lambda: qwen35("35B", body=Q8_0).retyped("down_exps", Q5_K),
    ),
    "Qwen3.8-27B-GGUF:UD-IQ3_XXS": (
        10934860704,
        lambda: qwen35("27B", mtp=True, body=IQ3_XXS).retyped("^output", Q5_K),
    ),
    "Qwen3.5-4B-GGUF:Q8_0": (4482403488, lambda: qwen35("4B", body=Q8_0)),
    "Qwen3.6-27B-GGUF:Q4_K_M": (
        16817244384,
        lambda: qwen35("27B").retyped("ffn_down|^output", Q6_K),
    ),
}


def published(server):
    """The size and the model of a profile's file."""
    size, make = PUBLISHED[f"{server.model.repo.removeprefix('unsloth/')}:{server.model.choice}"]
    return size, make()


def write_profile(name, folder):
    """A profile's files at full size, and the keys of a server's entry that name them."""
    server = read_server("chat", {"profile": name})
    model = published(server)[1]
    files = {"model": model.write(folder / f"{name}.gguf", extra=model.tokenizer())}
    if server.mmproj:
        files["mmproj"] = qwen_projector(model).write(folder / f"{name}-mmproj.gguf")
    return {key: str(path) for key, path in files.items()}


FAMILIES = {
    "dense": llama_8b,
    "dense, tied": qwen3,
    "MoE": lambda: qwen3(moe=True),
    "hybrid": lambda: qwen35("27B", mtp=True),
    "hybrid MoE": lambda: qwen35("35B"),
    "sliding": gpt_oss_20b,
    "sliding, two widths": lambda: gemma4("26B"),
    "sliding, shared": lambda: gemma4("E2B"),
    "MLA": lambda: deepseek2(mla=True),
    "before MLA": lambda: deepseek2(mla=False),
}
