"""`auth-provider: oidc`. The package renews the token, and we save the result as kubectl does.

An issuer such as Dex accepts each refresh token only once. If we spent it and dropped its successor, kubectl would
be logged out too. So a token is renewed only with the kubeconfig open for writing, and locked.
"""

import base64
import fcntl
import json
import os
import time
from math import inf

import yaml

from labelprop.core.errors import ApiFailure
from labelprop.edges.connection import ca_bundle
from labelprop.edges.files.text import file_name
from labelprop.edges.kube.login.client import load_configuration
from labelprop.edges.kube.login.kubeconfig import Entry, entries, read_document
from labelprop.edges.shapes import Json, field
from labelprop.parallel import in_background

RENEWAL_SECONDS = 30
"""The package waits for the issuer for ever."""
_MARGIN = 10
"""kubectl renews a token this long before it expires. The package would do it five minutes before."""


def current_token(user: Entry) -> tuple[str, float]:
    """The user's ID token, and when to ask for another."""
    settings = _settings(user)
    if _expiry(settings) <= time.time():
        try:
            settings.update(in_background(lambda: _renew(user)).result(RENEWAL_SECONDS))
        except Exception as error:  # It fails in many ways, and its words may quote a credential.
            is_ours = isinstance(error, ApiFailure)
            cause = error if is_ours else f"it could not be renewed ({type(error).__name__})"
            raise ApiFailure(
                f"{file_name(user.file)}: the OIDC token has expired, and {cause}. "
                "Run `kubectl get nodes` first, or log in again."
            ) from None
    return field(settings, "id-token", str), max(_expiry(settings), time.time() + _MARGIN)


def _renew(user: Entry) -> Json:
    if not (user.file.is_file() and os.access(user.file, os.W_OK)):
        raise ApiFailure("a new one could not be saved in this file")
    with user.file.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        document = read_document(user.file)  # kubectl, or another labelprop, may have renewed it by now.
        saved = _settings(
            next(entry for entry in entries(document, "user", user.file) if entry.name == user.name)
        )
        if _expiry(saved) <= time.time():
            saved.update(_ask_issuer(saved))
            file.write(yaml.safe_dump(document, sort_keys=False))
            file.truncate()
    return saved


def _ask_issuer(settings: Json) -> Json:
    # The package fails for a client with no secret. Given no CA, it does not verify the issuer at all.
    asked = {"client-secret": "", "idp-certificate-authority": ca_bundle(os.environ)}
    asked |= {key: value for key, value in settings.items() if value}
    load_configuration({}, {"auth-provider": {"name": "oidc", "config": asked}})
    if asked["id-token"] == settings["id-token"]:  # It says nothing when the issuer refuses.
        raise ApiFailure("the issuer gave no new one")
    return {key: asked[key] for key in ("id-token", "refresh-token")}


def _settings(user: Entry) -> Json:
    return field(field(user.settings, "auth-provider", dict), "config", dict)


def _expiry(settings: Json) -> float:
    """0 for a token that is missing or is no JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(settings["id-token"].split(".")[1] + "=="))
        return float(claims.get("exp", inf)) - _MARGIN
    except (LookupError, ValueError, TypeError, AttributeError):
        return 0
