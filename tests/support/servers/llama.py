"""llama.cpp's server, with a model of random weights that is small enough to write on the spot."""

import ctypes
import time
import urllib.request
from pathlib import Path

import aiohttp
import gguf
import numpy as np

from support.servers.fetch import Unavailable, program
from support.servers.process import HOST, Server, free_port

CONTEXT, WIDTH, HEADS, LAYERS = 2048, 64, 2, 2
SPECIAL_TOKENS = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
VOCABULARY = SPECIAL_TOKENS | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}


class LlamaCpp(Server):
    """It serves `slots` requests at a time on one thread, and queues the rest."""

    def __init__(self, slots: int = 2) -> None:
        self._program = program("llama-server", "llama.cpp=*=cpu*")
        super().__init__()
        self._slots = slots
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        write_model(self.folder / "model.gguf")

    def start(self) -> None:
        self.spawn(
            "llama-server",
            self._program,
            *("--model", "model.gguf", "--host", HOST, "--port", str(self.port), "--metrics", "--no-webui"),
            *("--parallel", str(self._slots), "--ctx-size", str(CONTEXT * self._slots), "--threads", "1"),
            *("--cache-ram", "0", "--batch-size", "128"),  # It answers a scrape only between batches.
        ).wait_until(self._is_healthy)

    async def complete(self, session: aiohttp.ClientSession, prompt_tokens: int, output_tokens: int) -> None:
        request = {
            "prompt": [len(SPECIAL_TOKENS) + ord("a")] * prompt_tokens,
            "n_predict": output_tokens,
            "cache_prompt": False,
            "grammar": "root ::= [a-z]+",  # Random bytes are not UTF-8, and the server would answer with an error.
            "ignore_eos": True,
        }
        async with session.post(f"{self.url}/completion", json=request, raise_for_status=True) as reply:
            await reply.read()

    @property
    def cpu_seconds(self) -> float:
        """The processor time that the server has used, which other load on the machine does not change."""
        clock, find_clock = ctypes.c_int(), getattr(ctypes.CDLL(None), "clock_getcpuclockid", None)
        if find_clock is None or find_clock(self.processes[0].pid, ctypes.byref(clock)) != 0:
            raise Unavailable("this system cannot read another process's CPU time")
        return time.clock_gettime(clock.value)

    def _is_healthy(self) -> bool:
        try:
            urllib.request.urlopen(f"{self.url}/health", timeout=5).close()
        except OSError:
            return False
        return True


def write_model(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(4 * WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(VOCABULARY))
    writer.add_token_types(list(VOCABULARY.values()))

    layer = dict.fromkeys(["attn_norm", "ffn_norm"], (WIDTH,))
    layer |= dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH))
    layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (4 * WIDTH, WIDTH)) | {"ffn_down": (WIDTH, 4 * WIDTH)}
    shapes = {"token_embd": (len(VOCABULARY), WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
