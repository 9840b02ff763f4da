"""torch's errors on a GPU, as one line with the way out. They are known by their text, so this imports no torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import CurateError

_NO_MEMORY = re.compile(r"(CUDA|HIP|MPS)\b.{0,20}out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED")
_FAULT = re.compile(r"(CUDA|HIP|cuDNN) error")


def is_out_of_gpu_memory(error: RuntimeError) -> bool:
    return bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explaining_gpu_errors(where: str = "") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_gpu_memory(error):
            raise CurateError(
                f"The GPU{where} ran out of memory. Stop what else runs on it, or give --device cpu. For training, "
                "a smaller retrain.batch_size or scorer.batch_size needs less. The same command goes on from here."
            ) from error
        if _FAULT.search(str(error)):
            cause = str(error).partition("\n")[0].rstrip(".")
            raise CurateError(f"The GPU{where} failed ({cause}). The same command goes on from here.") from error
        raise
