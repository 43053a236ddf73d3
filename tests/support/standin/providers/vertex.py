"""Vertex AI, and the token service that goes with it. Source: the SDKs of Google and Anthropic."""

import json
from functools import cache
from pathlib import Path

from ..wire import Route
from .anthropic import Anthropic
from .gemini import Gemini, error_detail

ROOT = "/v1/projects/standin/locations/{location}"
TRAFFIC_TYPES = {"live": "ON_DEMAND", "flex": "ON_DEMAND_FLEX"}


@cache
def private_key():
    from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = generate_private_key(public_exponent=65537, key_size=1024)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def write_service_account(folder, url):
    """Write a key file whose access tokens come from the stand-in, and return its path."""
    account = {"type": "service_account", "project_id": "standin", "client_email": "runner@standin.invalid"}
    path = Path(folder) / "account.json"
    path.write_text(json.dumps(account | {"private_key": private_key(), "token_uri": f"{url}/token"}))
    return str(path)


class Claude(Anthropic):
    """Anthropic's models at Vertex, where the URL names the model and the body names the version."""

    name = "vertex"
    complete_path = ROOT + "/publishers/anthropic/models/{model}:rawPredict"

    @staticmethod
    def schema():
        return ClaudeSchema()

    def read(self, body, model, route):
        if body.get("anthropic_version") != "vertex-2023-10-16" or "model" in body:
            raise self.error(400, "anthropic_version: Field required, and model is not permitted")
        return super().read(body, model, route)

    def no_credit(self):
        return Vertex().no_credit()


class ClaudeSchema:
    """Anthropic's schema, with a version and without a model."""

    def flaw(self, body):
        body = {name: value for name, value in body.items() if name != "anthropic_version"}
        return Anthropic.schema().flaw({"model": "any", **body})


class Vertex(Gemini):
    """Google's models at Vertex."""

    name = "vertex"
    url_variable = "GOOGLE_VERTEX_BASE_URL"
    key_variable = "GOOGLE_APPLICATION_CREDENTIALS"
    complete_path = ROOT + "/publishers/google/models/{model}:generateContent"
    model_path = None
    caches_path = ROOT + "/cachedContents"
    model_prefix = "projects/standin/locations/global/publishers/google/models/"
    other_endpoints = (Claude(),)

    def env(self):
        return {"GOOGLE_CLOUD_PROJECT": "standin", "GOOGLE_CLOUD_LOCATION": "global"}

    def extra_routes(self, key):
        async def token(request, body):
            return {"access_token": key, "expires_in": 3600, "token_type": "Bearer"}

        return [Route("POST", "/token", None, token, needs_key=False, takes_faults=False)]

    def read(self, body, model, route):
        if "serviceTier" in body:
            raise self.error(400, 'Invalid JSON payload received. Unknown name "serviceTier": Cannot find field.')
        return super().read(body, model, route)

    def read_headers(self, parsed, headers):
        """Source: pydantic-ai, models/google.py."""
        if headers.get("X-Vertex-AI-LLM-Shared-Request-Type") == "flex":
            parsed.route = "flex"

    def write(self, parsed, cache_use, output):
        reply = super().write(parsed, cache_use, output)
        del reply["usageMetadata"]["serviceTier"]
        reply["usageMetadata"]["trafficType"] = TRAFFIC_TYPES[parsed.route]
        return reply

    def authenticate(self, request, key):
        if request.headers.get("Authorization") != f"Bearer {key}":
            raise self.error(401, "Request had invalid authentication credentials.")

    def no_credit(self):
        reason = error_detail("ErrorInfo", reason="BILLING_DISABLED")
        return self.error(403, "This API method requires billing to be enabled.", reason)

    def unknown_cache(self, name):
        """Source: github.com/clawvisor/clawvisor/pull/360."""
        return self.error(400, f"Cache content {name} is expired.")
