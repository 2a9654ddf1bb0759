"""The torch device that a user asks for."""

import torch


def resolve_device(device: str | torch.device) -> torch.device:
    """``device`` as torch's object, or an error if this machine does not have it."""
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"Unknown device {device!r}: use 'cpu', 'cuda' or 'cuda:N'") from error
    if resolved.type not in ("cpu", "cuda"):
        raise ValueError(f"Unsupported device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"Device {device!r} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices here. Use device='cpu'."
        )
    return resolved
