"""How a user names a GPU."""


def names_gpu(word: str, index: int | None, uuid: str) -> bool:
    """By NVML's index, as `nvidia-smi` shows it, or by the beginning of a UUID."""
    if word.isdigit() and len(word) < 4:
        return str(index) == word
    return uuid.removeprefix("GPU-").startswith(word.removeprefix("GPU-"))
