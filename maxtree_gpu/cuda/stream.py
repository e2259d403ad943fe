"""Overlap a stream's copies with its kernels."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.cuda.runtime import Runtime, Transfer


def overlapped(
    runtime: Runtime, function: Callable[[Array], Array], images: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """While one image's kernels run, the next image goes up and the last result comes down."""
    # An upload is kept until its result is down: until then, kernels may be reading its memory.
    in_flight: deque[tuple[Transfer, Transfer]] = deque()
    try:
        for upload in _uploads_ahead(runtime, images):
            in_flight.append((runtime.start_download(function(upload())), upload))
            if len(in_flight) > 1:
                yield _finish_oldest(in_flight)
    except Exception:
        if in_flight:  # a bad image must not cost the caller the result before it
            yield _finish_oldest(in_flight)
        raise
    else:
        if in_flight:
            yield _finish_oldest(in_flight)
    finally:
        if in_flight:  # the caller stopped early
            _finish_oldest(in_flight)


def _finish_oldest(in_flight: deque[tuple[Transfer, Transfer]]) -> np.ndarray:
    download, _upload = in_flight.popleft()
    return download()


def _uploads_ahead(runtime: Runtime, images: Iterable[np.ndarray]) -> Iterator[Transfer]:
    """Reading an image and pinning it is host work, so another thread does it, one image ahead."""
    uploads = (runtime.start_upload(np.asarray(image)) for image in images)
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(next, uploads, None)
        while upload := ahead.result():
            ahead = reader.submit(next, uploads, None)
            yield upload
