"""What every download from the Hugging Face Hub needs: a usable timeout, and an explanation if it fails.

Libraries report every cause as "not found".
"""

from collections.abc import Iterator

_LONGEST_WAIT = 24 * 3600
_ADVICE = {
    "gated": "It is gated. Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN.",
    "limited": "The Hub is rate-limiting this machine (HTTP 429). Wait a few minutes, or set HF_TOKEN.",
    "down": "The Hub has a server error. Try again later.",
    "offline": "It is not in the model cache, and HF_HUB_OFFLINE keeps the network off. Unset that.",
    "unreachable": "It is not in the model cache, and the Hub cannot be reached. Check the network.",
    "revision": "It has no such revision. Check --revision.",
    "missing": "The Hub has no such model, or it is private. Check its name, or set HF_TOKEN.",
    "forbidden": "The Hub refuses access to it (HTTP 403). Check HF_TOKEN's permissions, and any proxy.",
}


def bound_timeout() -> None:
    """Call before a download. People set HF_HUB_ETAG_TIMEOUT to years, and connecting then overflows."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)


def hub_trouble(error: BaseException) -> str | None:
    """The cause and the remedy, if a failure lies with the Hub and not with the model's files."""
    from huggingface_hub import constants, errors

    chain = list(_causes(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in chain}

    def has(kind: type[Exception]) -> bool:
        return any(isinstance(cause, kind) for cause in chain)

    uncached = has(errors.LocalEntryNotFoundError)
    found = {
        "gated": has(errors.GatedRepoError),
        "limited": 429 in statuses,
        "down": max(statuses) >= 500,
        "revision": has(errors.RevisionNotFoundError),
        "missing": has(errors.RepositoryNotFoundError) or 401 in statuses,
        "forbidden": 403 in statuses,
        "offline": has(errors.OfflineModeIsEnabled) or (uncached and constants.HF_HUB_OFFLINE),
        "unreachable": uncached
        or any("http" in type(c).__module__ and not hasattr(c, "response") for c in chain),
    }
    return next((_ADVICE[cause] for cause, holds in found.items() if holds), None)


def is_refusal(error: BaseException) -> bool:
    """Whether it is useless to try the model's other files, since the Hub's answer holds for all of them."""
    return hub_trouble(error) not in (None, _ADVICE["offline"], _ADVICE["unreachable"])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
