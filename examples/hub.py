"""Files from Hugging Face, for the examples."""

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)


def download(repository: str, name: str) -> str:
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return cached
    # With no network this fails at once, where the download would retry for half a minute.
    get_hf_file_metadata(hf_hub_url(repository, name), timeout=30)
    return hf_hub_download(repository, name)
