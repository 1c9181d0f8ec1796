"""One part of the benchmarks, with the machine that it ran on."""

from importlib import import_module


def measure(module, function, *arguments):
    rows = getattr(import_module(f"benchmarks.{module}"), function)(*arguments)

    import torch

    from lapdae.training.hardware import detect

    processor = f"{torch.cpu.get_capabilities()['cpu_name']} with {torch.backends.cpu.get_cpu_capability()}"
    precision = "bfloat16" if detect().bfloat16 else "no bfloat16"
    machine = f"{torch.get_num_threads()} cores of {processor}, {precision}, torch {torch.__version__.split('+')[0]}"
    return {"machine": machine, "rows": rows}
