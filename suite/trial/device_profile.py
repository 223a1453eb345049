"""What a study must know of the GPU before it searches."""

from dataclasses import replace

import torch

from suite.values.stages import Profile


def added_to(profile: Profile, device: torch.device) -> Profile:
    """Once the step has run in this process."""
    if device.type != "cuda":
        return replace(profile, cuda_problem=_why_no_cuda())
    # What is free now says nothing of the step: a Trainer gives its memory back when it ends.
    step = torch.cuda.max_memory_reserved(device)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - step
    return replace(profile, free_device_memory=free, step_device_memory=step)


def _why_no_cuda() -> str | None:
    """`is_available` gives no reason, but starting CUDA does."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # the second is from a build for the CPU
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot use it ({cause})"
    return None
