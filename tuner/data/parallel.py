"""An ordered, multithreaded map with bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

# Pillow releases the GIL while it decodes. More threads than this only contend for it.
MAX_THREADS = 12
_CHUNK_SIZE = 8


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    def map_chunk(chunk: Iterable[Item]) -> list[Result]:
        return [function(item) for item in chunk]

    thread_count = min(os.process_cpu_count() or 1, MAX_THREADS)
    chunks = batched(items, _CHUNK_SIZE, strict=False)
    executor = ThreadPoolExecutor(thread_count)
    try:
        for results in executor.map(map_chunk, chunks, buffersize=4 * thread_count):
            yield from results
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
