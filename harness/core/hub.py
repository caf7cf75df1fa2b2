"""Whether the Hugging Face Hub can be asked. Its client would retry each optional file for half a minute."""

WAIT_SECONDS = 10


def hub_answers() -> bool:
    """With any status. It does not under `HF_HUB_OFFLINE`."""
    import httpx2
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=WAIT_SECONDS, follow_redirects=False)
    except (httpx2.TransportError, ConnectionError):
        return False
    return True
