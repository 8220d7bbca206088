"""llama.cpp's side of generation.py. It has a process of its own, so that PyTorch's threads are not about.

usage: llama_peer.py GGUF IDS.npy THREADS logits OUT.npy        the logits at each place of the prompt
       llama_peer.py GGUF IDS.npy THREADS time TOKENS SECONDS   prints what `tracejit bench --generate` does
"""

import json
import statistics
import sys
import time

import llama_cpp as llama
import numpy as np
from llama_cpp._logger import set_verbose

CONTEXT = 256  # as a state object has by default


class Decoder:
    def __init__(self, path: str, threads: int) -> None:
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
        self.context = model and llama.llama_init_from_model(model, settings)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def forget(self) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)

    def feed(self, tokens: list[int], logit_rows: int = 1) -> np.ndarray:
        """The logits of the last places, which the next call overwrites."""
        count = len(tokens)
        ids = (llama.llama_token * count)(*tokens)
        wanted = np.ctypeslib.as_ctypes((np.arange(count) >= count - logit_rows).astype(np.int8))
        batch = llama.llama_batch_get_one(ids, count)
        batch.logits = wanted
        if status := llama.llama_decode(self.context, batch):
            raise SystemExit(f"llama_decode's status is {status}")
        return np.ctypeslib.as_array(llama.llama_get_logits(self.context), (logit_rows, self.vocabulary))


def generate(decoder: Decoder, tokens: list[int], count: int) -> list[float]:
    """The milliseconds until each greedy token. The first are the prompt's."""
    decoder.forget()
    clock = [time.perf_counter()]
    for _ in range(count):
        tokens = [int(decoder.feed(tokens).argmax())]
        clock.append(time.perf_counter())
    return list(1e3 * np.diff(clock))


def measure(decoder: Decoder, prompt: list[int], count: int, seconds: float) -> dict[str, float]:
    generate(decoder, prompt, count)
    end = time.perf_counter() + seconds
    rounds = [generate(decoder, prompt, count)]
    while time.perf_counter() < end:
        rounds.append(generate(decoder, prompt, count))
    return {
        "prompt_ms": statistics.median(times[0] for times in rounds),
        "token_ms": statistics.median(ms for times in rounds for ms in times[1:]),
    }


def main() -> None:
    path, ids, threads, *task = sys.argv[1:]
    set_verbose(False)
    decoder, prompt = Decoder(path, int(threads)), np.load(ids)[0].tolist()
    match task:
        case ["logits", target]:
            np.save(target, decoder.feed(prompt, len(prompt)))
        case ["time", count, seconds]:
            print(json.dumps(measure(decoder, prompt, int(count), float(seconds))))
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main()
