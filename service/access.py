"""Who is asking: API keys and their roles, and what stands in for them on a machine without keys."""

import hashlib
import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers

from groundglass.errors import SetupError
from groundglass.settings import Settings


class Identity(NamedTuple):
    app: str
    admin: bool


LOCAL = Identity("local", admin=True)


class Access:
    def __init__(self, settings: Settings) -> None:
        # By digest, so that the time of a lookup says nothing about a key.
        self._identities: dict[bytes, Identity] = {}
        for variable, keys in (("API_KEYS", settings.api_keys), ("ADMIN_KEYS", settings.admin_keys)):
            for number, entry in enumerate(filter(str.strip, re.split(r"[,\n]", keys.get_secret_value())), start=1):
                name, key = _parse(entry, f"GROUNDGLASS_{variable}, entry {number}")
                if _digest(key) in self._identities:
                    raise SetupError(f"GROUNDGLASS_{variable}, entry {number}: that key is listed twice.")
                self._identities[_digest(key)] = Identity(name, admin=variable == "ADMIN_KEYS")

    @property
    def apps(self) -> set[str]:
        return {identity.app for identity in self._identities.values()} or {LOCAL.app}

    def check_listener(self, host: str) -> None:
        if not self._identities and not _is_loopback(host):
            raise SetupError(
                f"Listening on {host or 'every address'} without keys would open the service and its records to the "
                "network. Set GROUNDGLASS_API_KEYS=NAME:KEY, or listen on 127.0.0.1."
            )

    def check_origin(self, headers: Headers) -> None:
        """Without keys, the browser is the way in: by a form on another site, or by a name rebound to this machine."""
        if self._identities:
            return
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        if not _is_loopback(_host_name(host)):
            raise HTTPException(403, "Without keys, the service answers only to localhost. Set GROUNDGLASS_API_KEYS.")
        if origin is not None and origin.lower() != f"http://{host.lower()}":
            raise HTTPException(403, "Without keys, pages from another origin may not use the service.")

    def identify(self, key: str | None) -> Identity:
        if not self._identities:
            return LOCAL
        if key and (identity := self._identities.get(_digest(key.strip()))):
            return identity
        problem = "The API key is not valid." if key else "Send an API key as `Authorization: Bearer KEY`."
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


def _parse(entry: str, place: str) -> tuple[str, str]:
    name, colon, key = (part.strip() for part in entry.partition(":"))
    if not colon:
        # A name shows in metrics, so this one must not give a short key away. A position would change with the list.
        name, key = f"key-{hashlib.scrypt(name.encode(), salt=b'groundglass', n=2**14, r=8, p=1).hex()[:8]}", name
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) or not re.fullmatch(r"[\w.~+/=:-]+", key, re.ASCII):
        raise SetupError(f"{place}: write NAME:KEY in letters, digits and `_.-`. The key may also have `~+/=:`.")
    return name, key


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
