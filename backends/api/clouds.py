"""Sign calls with the credentials that AWS's and Google's own libraries find.

By default, both libraries ask a metadata address whether they run on one of their cloud's machines. Here they do so
only if the user has said that they do, through the libraries' own environment variables.
"""

import asyncio
import os
import re
import ssl
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yarl import URL

from ...engine.errors import UsageError
from ...engine.hosted.faults import RefusedError

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def aws_region() -> str:
    """Return the region that the environment names, or else that of the AWS profile."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region and find_spec("botocore"):
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        try:
            region = Session().get_config_variable("region")
        except BotoCoreError as error:
            raise UsageError(f"Cannot read the AWS profile. {error}") from None

    if not re.fullmatch(r"[a-z0-9-]+", region or ""):
        raise UsageError("bedrock: needs a region; set AWS_REGION, such as us-east-1.")
    return str(region)


def aws_tls() -> ssl.SSLContext | None:
    """Return a context that also trusts the certificates in AWS_CA_BUNDLE, or None if that is not set."""
    bundle = os.environ.get("AWS_CA_BUNDLE")
    if not bundle:
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(Path(bundle).expanduser())
    except OSError:
        raise UsageError(f"AWS_CA_BUNDLE names {bundle}, which is no readable file of certificates.") from None
    return context


class AwsSigner:
    """Signs calls to Bedrock with AWS Signature Version 4."""

    advice = "AWS refused the call; check the credentials, and that they may use this model in this region."

    def __init__(self, url: str) -> None:
        try:
            from botocore.session import Session
        except ModuleNotFoundError:
            raise UsageError("Set AWS_BEARER_TOKEN_BEDROCK, or install fanshot with its [bedrock] extra.") from None
        self._region = _region_for(url)
        self.secrets: set[str] = set()

        try:
            session = Session()
            if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
                session.get_component("credential_provider").remove("iam-role")
            self._credentials = session.get_credentials()
        except Exception as error:
            raise UsageError(f"Cannot read the AWS credentials ({type(error).__name__}); check the profile.") from None
        if self._credentials is None:
            raise UsageError(
                "There are no AWS credentials; set AWS_PROFILE, AWS_ACCESS_KEY_ID or AWS_BEARER_TOKEN_BEDROCK. "
                "For an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false. --dry-run needs none."
            )

    async def headers(self, method: str, url: URL, body: bytes) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import ConnectionError as NoConnectionError

        try:  # This also renews credentials that are about to expire.
            frozen = await asyncio.to_thread(self._credentials.get_frozen_credentials)
        except NoConnectionError:
            raise RefusedError("AWS could not be reached to renew the credentials.") from None
        except Exception as error:
            raise UsageError(f"The AWS credentials could not be renewed ({type(error).__name__}); log in.") from None
        self.secrets.update(filter(None, [frozen.access_key, frozen.secret_key, frozen.token]))

        request = AWSRequest(method, str(url), data=body)
        SigV4Auth(frozen, "bedrock", self._region).add_auth(request)
        return dict(request.headers)


def _region_for(url: str) -> str:
    """Return the region in Bedrock's own address. For any other address, such as a proxy's, return the user's."""
    in_host = re.search(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.", url)
    if in_host:
        return in_host[1]
    return aws_region()


class GoogleSigner:
    """Authorizes calls to Vertex AI with Google's application default credentials."""

    advice = "Google refused the call; check the credentials, and that the project has Vertex AI and billing."

    def __init__(self, url: str) -> None:
        try:
            import google.auth
            from google.auth.transport.requests import Request
        except ImportError:
            raise UsageError("vertex: needs Google's library; install fanshot with its [vertex] extra.") from None
        if not _has_google_credentials():
            raise UsageError(
                "There are no Google credentials; run `gcloud auth application-default login`, or set "
                "GOOGLE_APPLICATION_CREDENTIALS. On Google Cloud, set NO_GCE_CHECK=false. --dry-run needs none."
            )
        try:
            self._credentials: Any = google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
        except Exception as error:
            raise UsageError(f"Cannot read the Google credentials ({type(error).__name__}); check the file.") from None

        self._transport = Request()
        self._renewal_lock = asyncio.Lock()
        self.secrets: set[str] = set()

    async def headers(self, method: str, url: URL, body: bytes) -> Mapping[str, str]:
        from google.auth.exceptions import GoogleAuthError, TransportError

        async with self._renewal_lock:
            try:
                if not self._credentials.valid:
                    await asyncio.to_thread(self._credentials.refresh, self._transport)
            except GoogleAuthError as error:
                if isinstance(error, TransportError) or error.retryable:
                    raise RefusedError("Google could not be reached to renew the credentials.") from None
                raise UsageError("Google refused to renew the credentials; log in again.") from None

        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        self.secrets.add(self._credentials.token)
        return headers


def _has_google_credentials() -> bool:
    """Return whether `google.auth.default` finds credentials without the metadata server, or is allowed to ask it."""
    if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return True
    if (_gcloud_folder() / "application_default_credentials.json").is_file():
        return True
    return os.environ.get("NO_GCE_CHECK", "").lower() == "false"


def _gcloud_folder() -> Path:
    named = os.environ.get("CLOUDSDK_CONFIG")
    if named:
        return Path(named)
    if os.name == "nt":
        return Path(os.environ["APPDATA"]) / "gcloud"
    return Path.home() / ".config" / "gcloud"
