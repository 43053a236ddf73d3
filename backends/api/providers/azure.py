"""`azure:`, which is OpenAI's API under deployments that the user has named."""

import asyncio
import logging
import os
import re
from dataclasses import replace
from typing import Any, BinaryIO

from ....engine.errors import UsageError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import QueueFullError, TransientError
from ....engine.parsing.answers import LEAST_SENT_TOKENS
from ..documents import Document, text_at
from ..errors import RejectedError
from ..model_facts import ModelFacts, facts_of
from ..price_list import listed_model
from ..provider import Provider
from .openai import OPENAI, OpenAI
from .openai_batches import QUEUE_FULL, OpenAIBatches, queue_limit_in

log = logging.getLogger(__name__)

_PORTAL_PATH = r"(?<!/)/(openai|models|api/projects)(/.*)?$"
"""What the portal's ready-made addresses have after the resource's own."""
_API_VERSION_QUERY = r"\?api-version=[\w-]+$"
_MAX_FILE_POLLS = 120
_MAX_FILE_POLL_SECONDS = 5


class Azure(OpenAI):
    """OpenAI's wire format, for a model that is known only by its deployment's name until it has replied."""

    def address(self, given: str | None) -> str:
        url = given or os.environ.get(self.url_variable)
        if not url:
            raise UsageError(f"azure: needs its address; set {self.url_variable}, like https://NAME.openai.azure.com.")
        url = re.sub(_API_VERSION_QUERY, "", url.strip())
        url = re.sub(_PORTAL_PATH, "", url)
        return super().address(url)

    def with_facts(self, facts: ModelFacts) -> Provider:
        if facts.off_words is None:  # The model is unknown, and may be one of those that reject a low output limit.
            facts = replace(facts, min_output_tokens=LEAST_SENT_TOKENS)
        return super().with_facts(facts)

    def after_reply(self, document: Any) -> Provider:
        """Adopt the model that the first reply names. A router has no one model, and so is left as it is."""
        served = text_at(document, "model") or self.model
        is_already_adopted = self.listed_name != self.model
        if is_already_adopted or served == self.model or "router" in self.model:
            return self

        has_same_price = listed_model("azure", served) is listed_model("azure", self.model)
        if has_same_price and facts_of(served) == self.facts:
            return self
        log.info("The deployment %s holds %s.", self.model, served)
        return replace(self, listed_name=served).with_facts(facts_of(served))


class AzureBatches(OpenAIBatches):
    """OpenAI's batches, as Azure runs them."""

    max_requests = 100_000

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        """Upload the file, and wait until Azure has read it, which takes a while for a large one."""
        file_id = await self._upload_file("/files", batch, lines, purpose="batch")
        for _ in range(_MAX_FILE_POLLS):
            record = await self._http.get(f"/files/{file_id}")
            if text_at(record, "status") not in ("pending", "running"):
                return file_id
            await asyncio.sleep(min(_MAX_FILE_POLL_SECONDS, self.limits.poll_seconds))
        raise TransientError("Azure has not finished reading the uploaded file.")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        """Create the batch. In some regions a full queue is an error at once, and in the others a failed batch."""
        try:
            return await super().create(batch, lines)
        except RejectedError as error:
            if error.response.matches(QUEUE_FULL):
                raise QueueFullError(str(error), queue_limit_in(error.response)) from None
            raise

    def _creation_body(self, batch: Batch) -> Document:
        # Azure's documentation has this endpoint, whatever the lines ask for.
        return super()._creation_body(batch) | {"endpoint": "/chat/completions"}


AZURE = replace(
    Azure(**vars(OPENAI)),
    name="azure",
    default_url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY",),
    key_header="api-key",
    api_path="/openai/v1",
    maker="",
    batches=AzureBatches,
    price_list="azure",
    has_deployments=True,
    errors=replace(OPENAI.errors, missing="DeploymentNotFound|model_not_found"),
)
