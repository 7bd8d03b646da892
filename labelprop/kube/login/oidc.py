"""`auth-provider: oidc`. We use the kubeconfig's ID token, and leave its renewal to kubectl.

An issuer such as Dex accepts each refresh token only once. If we spent it, we would have to save its successor or
log kubectl out, and labelprop never writes a kubeconfig.
"""

import base64
import json
import time
from math import inf

from labelprop.files.text import file_name
from labelprop.kube.login.kubeconfig import Entry, entries, read_document
from labelprop.model.problems import ApiFailure
from labelprop.transport.shapes import Json, field

_MARGIN = 10
"""kubectl renews a token this long before it expires."""


def current_token(user: Entry) -> tuple[str, float]:
    """The user's ID token, and when to ask for another."""
    settings = _settings(user)
    if _expiry(settings) <= time.time():
        settings = _settings(_read_again(user))
    if _expiry(settings) <= time.time():
        raise ApiFailure(
            f"{file_name(user.file)}: the OIDC token has expired or is missing, and labelprop does not renew it. "
            "Run `kubectl get nodes` once, and try again."
        )
    return field(settings, "id-token", str), _expiry(settings)


def _read_again(user: Entry) -> Entry:
    """kubectl may have renewed the token since we started. A pipe can be read only once."""
    if not user.file.is_file():
        return user
    users = entries(read_document(user.file), "user", user.file)
    return next((entry for entry in users if entry.name == user.name), user)


def _settings(user: Entry) -> Json:
    return field(field(user.settings, "auth-provider", dict), "config", dict)


def _expiry(settings: Json) -> float:
    """0 for a token that is missing or is no JWT."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(settings["id-token"].split(".")[1] + "=="))
        return float(claims.get("exp", inf)) - _MARGIN
    except (LookupError, ValueError, TypeError, AttributeError):
        return 0
