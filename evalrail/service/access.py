"""The token. It guards every route that is not listed here, so a new one is safe by default."""

import hmac
import re
from html import escape
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

_OPEN = re.compile(r"/health|/sign-in|/openapi\.json|/hooks/[^/]+")
# A path on this site. Browsers read //host and /\host as another site.
_LOCAL = re.compile(r"/(?![/\\])[!-~]*")
_A_MONTH = 30 * 86400

# For a route's `dependencies`. It only tells OpenAPI of the check that `Guard` makes.
DOCUMENTED = [Depends(HTTPBearer(auto_error=False, description="EVALRAIL_API_TOKEN"))]

_FORM = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">
<title>Sign in to evalrail</title>
<body style="font: 1rem/1.5 system-ui; max-width: 22rem; margin: 20vh auto; padding: 1rem">
<form method="post" action="/sign-in"><h1>evalrail</h1><p>{said}</p>
<input type="hidden" name="next" value="{next}">
<input type="password" name="token" aria-label="Token" autofocus required>
<button>Sign in</button></form></html>"""


class Access:
    def __init__(self, token: str) -> None:
        self._token = token
        # Browsers share cookies between a host's ports, so ours is named for its token.
        self.cookie = f"evalrail-{self._derived('name')[:8]}"
        self.pass_ = self._derived("browser")

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._token.encode())

    def admits(self, request: Request) -> bool:
        """A browser's cookie can only read, so no other site can make it start a run."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.is_token(given)
        shown = request.cookies.get(self.cookie, "").encode()
        return request.method in ("GET", "HEAD") and hmac.compare_digest(shown, self.pass_.encode())

    def _derived(self, use: str) -> str:
        return hmac.digest(self._token.encode(), use.encode(), "sha256").hex()


class Guard:
    """Middleware. It answers before a body is read, and sends a browser to the sign-in."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and not _OPEN.fullmatch(scope["path"])
        if guarded and not self._access.admits(request := Request(scope)):
            await _turned_away(request)(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _turned_away(request: Request) -> Response:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    error = "The token is missing or wrong. Send it as: Authorization: Bearer EVALRAIL_API_TOKEN"
    return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})


def sign_in_routes(access: Access) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.api_route("/sign-in", methods=["GET", "POST"])
    async def sign_in(request: Request) -> Response:
        fields = parse_qs((await request.body()).decode(errors="replace") or request.url.query)
        token, wanted = (fields.get(name, [""])[0] for name in ("token", "next"))
        wanted = wanted if _LOCAL.fullmatch(wanted) else "/"
        if not access.is_token(token):
            said = "That is not the token." if token else "Enter this service's token."
            return HTMLResponse(_FORM.format(said=said, next=escape(wanted)), 401 if token else 200)
        response = RedirectResponse(wanted, 303)
        secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        response.set_cookie(access.cookie, access.pass_, _A_MONTH, httponly=True, secure=secure)
        return response

    return router
