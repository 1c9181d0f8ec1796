"""Timing rivals fairly: each in a process of its own, so that none inherits another's tuning, and taking turns."""

import multiprocessing
import statistics
import time

ROUNDS = 5


def matrix_product(float32=False):
    """The machine's best rate, in operations: in bfloat16 where lapdae would train in that."""
    import torch

    from lapdae.ops.products import linear
    from lapdae.training.hardware import detect

    matrix = torch.randn((2048, 2048), dtype=torch.bfloat16 if detect().bfloat16 and not float32 else torch.float32)
    return lambda: sum(2 * len(linear(matrix, matrix)) ** 3 for _ in range(8))


def in_turns(sides):
    """The median rate of each side, a second.

    A side is a function and its arguments. It prepares, and returns the work, which returns how much it has done.
    """
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, side in sides.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, *side)).start()
        theirs.close()
    try:
        for pipe in pipes.values():
            pipe.recv()
        rates = [{name: pipe.send(True) or pipe.recv() for name, pipe in pipes.items()} for _ in range(ROUNDS)]
    finally:
        for pipe in pipes.values():
            pipe.close()
    return {name: statistics.median(turn[name] for turn in rates) for name in pipes}


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def _serve(pipe, prepare, *arguments):
    work = prepare(*arguments)
    pipe.send(work())  # to warm up
    try:
        while pipe.recv():
            amount, seconds = timed(work)
            pipe.send(amount / seconds)
    except EOFError:
        pass
