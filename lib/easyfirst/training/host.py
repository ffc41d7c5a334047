"""Torch's settings belong to the whole process. We borrow them, and put them back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


@contextmanager
def arithmetic(threads: int, tf32: bool = False) -> Iterator[None]:
    """The same sums every time. They depend on how threads divide them, so that is a setting.

    Without `tf32`, cuDNN does not round float32 to ten bits.
    """
    cudnn = torch.backends.cudnn
    usual = (torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32)

    def use(count: int, *flags: bool) -> None:
        torch.set_num_threads(count)
        cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32 = flags

    use(threads, False, True, tf32)
    try:
        yield
    finally:
        use(*usual)


@contextmanager
def own_generator(device: torch.device = CPU) -> Iterator[None]:
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        yield


def seed(value: int, device: torch.device = CPU) -> None:
    """`torch.manual_seed` would also reseed every GPU that we do not use."""
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        torch.get_device_module(device.type).manual_seed(value)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Weight decay shrinks unused weights into denormal numbers, which stall a CPU."""
    was_flushing = sys.float_info.min / 2 == 0  # torch has no way to ask
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
