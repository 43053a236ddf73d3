"""`vertex:`, which has Gemini and Claude, each in its maker's own form, under a Google Cloud project."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from urllib.parse import quote

from ....engine.errors import UsageError
from ....engine.hosted.pricing import Route
from ....engine.hosted.protocol import HostedCall
from ..addresses import checked_url
from ..clouds import GoogleSigner
from ..documents import Document, without
from ..model_facts import facts_of
from ..provider import Provider
from .anthropic import ANTHROPIC, Anthropic
from .gemini import GEMINI, Gemini

_OWN_HOST = r"https://([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com(/|$)"
_FLEX_MODELS = r"^gemini-3(\.[0-8])?-(flash|pro)(-lite)?(-preview)?$"
_MIN_EXPLICIT_TOKENS = 4096
_MULTI_REGION_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_AT_VERTEX: Document = {
    "name": "vertex",
    "default_url": "",
    "url_variable": "GOOGLE_VERTEX_BASE_URL",
    "key_variables": (),
    "key_header": "authorization",
    "signer": GoogleSigner,
    "version_path": "",
    "batches": None,
    "price_list": "google",
    "unlisted_routes": {},
    "flex_as_batch": False,
    "errors": replace(GEMINI.errors, no_credit="BILLING_DISABLED|requires billing"),
    "rate_limit_headers": {},
}
"""The fields in which a maker's entry differs on Vertex AI."""


class Vertex(Gemini):
    """Gemini's wire format on Vertex AI. For one of Anthropic's models, `for_model` returns `ClaudeOnVertex`."""

    def address(self, given: str | None) -> str:
        """Return a base URL that ends with the project and the location. They are added to one that lacks them."""
        given = given or os.environ.get(self.url_variable)
        if given and "/projects/" in given:
            return checked_url(given)

        project = os.environ.get("GOOGLE_CLOUD_PROJECT", "")
        location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        if not (re.fullmatch(r"\w[\w.:-]*", project, re.ASCII) and re.fullmatch(r"[a-z0-9-]+", location)):
            raise UsageError("vertex: needs GOOGLE_CLOUD_PROJECT, and takes a GOOGLE_CLOUD_LOCATION like europe-west4.")

        host = _MULTI_REGION_HOSTS.get(location, f"{location}-aiplatform")
        root = checked_url(given or f"https://{host}.googleapis.com").removesuffix("/v1")
        return f"{root}/v1/projects/{project}/locations/{location}"

    def is_own(self, url: str) -> bool:
        return re.match(_OWN_HOST, url) is not None

    def for_model(self, model: str, url: str) -> Provider:
        facts = facts_of(model, self.maker)
        quoted = quote(model, safe="@")
        if facts.maker == "anthropic":
            claude = _CLAUDE.for_model(model, url)
            path = f"/publishers/anthropic/models/{quoted}:rawPredict"
            return replace(claude, path=path, routes={Route.LIVE: claude.routes[Route.LIVE]})

        if facts.min_explicit_tokens:
            facts = replace(facts, min_explicit_tokens=_MIN_EXPLICIT_TOKENS)
        gemini = replace(self, model=model, url=url, listed_name=model).with_facts(facts)

        routes = {Route.LIVE: gemini.routes[Route.LIVE]}
        if url.endswith("/locations/global"):
            routes[Route.FLEX] = gemini.routes[Route.FLEX]
        path = f"/publishers/google/models/{quoted}:generateContent"
        return replace(gemini, path=path, routes=routes, unlisted_routes={Route.FLEX: _FLEX_MODELS})

    def call_headers(self, call: HostedCall) -> dict[str, str]:
        if call.route is Route.FLEX:
            return {"x-vertex-ai-llm-shared-request-type": "flex"}
        return {}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        return without(super().body(call, dropped), "serviceTier")  # Here a header asks for flex.


class ClaudeOnVertex(Anthropic):
    """Anthropic's wire format on Vertex AI, where the path names the model and the body names the API's version."""

    def is_own(self, url: str) -> bool:
        return VERTEX.is_own(url)

    def headers(self, key: str) -> dict[str, str]:
        return {}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = without(super().body(call, dropped), "model")
        body["anthropic_version"] = "vertex-2023-10-16"
        return body


VERTEX = Vertex(**vars(GEMINI) | _AT_VERTEX)
_CLAUDE = ClaudeOnVertex(**vars(ANTHROPIC) | _AT_VERTEX)
