"""The bytes behind an `image_url`. Nothing is fetched but from hosts that the operator lists."""

import asyncio

import httpx
from starlette.concurrency import run_in_threadpool

from groundglass.errors import InputError, TooLargeError
from groundglass.images import decode_base64
from groundglass.images.limits import MAX_IMAGE_BYTES, TOO_MANY_BYTES

_SECONDS = 20
_MAX_REDIRECTS = 3


async def load_images(urls: list[str], listed_hosts: str) -> list[bytes]:
    """Fetched images share the size limit of one, so that a small request cannot make the service hold much."""
    hosts, room = set(listed_hosts.lower().replace(",", " ").split()), MAX_IMAGE_BYTES
    images = []
    for url in map(str.strip, urls):
        if url[:8].lower().startswith(("http://", "https://")):
            images.append(await _fetch(url, hosts, room))
            room -= len(images[-1])
        else:
            images.append(await run_in_threadpool(decode_base64, url))
    return images


async def _fetch(text: str, hosts: set[str], room: int) -> bytes:
    try:
        url = _allowed(httpx.URL(text), hosts)
        # Not compressed, so that the limit counts what is held.
        async with (
            asyncio.timeout(_SECONDS),
            httpx.AsyncClient(headers={"Accept-Encoding": "identity"}, timeout=None) as client,
        ):
            for _ in range(_MAX_REDIRECTS + 1):
                async with client.stream("GET", url) as response:
                    if not response.next_request:
                        return await _read(response, room)
                    url = _allowed(response.next_request.url, hosts)
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
        raise InputError(f"The image URL could not be fetched ({type(error).__name__}).") from None
    raise InputError(f"The image URL redirects more than {_MAX_REDIRECTS} times.")


def _allowed(url: httpx.URL, hosts: set[str]) -> httpx.URL:
    """A name alone stands for the standard ports only."""
    if (host := url.netloc.decode().lower()) not in hosts or url.scheme not in ("http", "https"):
        raise InputError(
            f"Images are not fetched from {host[:200]!r}. Send a `data:` URL, "
            "or have that host added to GROUNDGLASS_IMAGE_HOSTS."
        )
    return url


async def _read(response: httpx.Response, room: int) -> bytes:
    if not response.is_success:
        raise InputError(f"The image URL answered {response.status_code}.")
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > room:
            raise TooLargeError(TOO_MANY_BYTES)
    return bytes(data)
