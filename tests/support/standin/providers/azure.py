"""Azure's departures from OpenAI. Source, unless another is named: learn.microsoft.com/azure/foundry/openai."""

from ..wire import ApiError
from .dialect import bearer_token
from .openai import OpenAI
from .openai_batches import OpenAIBatches
from .openai_objects import CHAT_ENDPOINT, file_object, new_batch_object
from .responses import Responses


class AzureResponses(Responses):
    name = "azure"
    complete_path = "/openai/v1/responses"


class Azure(OpenAI):
    name = "azure"
    other_endpoints = (AzureResponses(),)
    url_variable = "AZURE_OPENAI_ENDPOINT"
    url_suffix = "/"
    key_variable = "AZURE_OPENAI_API_KEY"
    complete_path = "/openai/v1/chat/completions"
    model_path = None

    def read(self, body, model, route):
        if route not in model.routes:  # Source: github.com/BerriAI/litellm/issues/9122
            message = f"The chatCompletion operation does not work with the specified model, {model.family}."
            raise self.error(400, message, "OperationNotSupported")
        return super().read(body, model, route)

    def authenticate(self, request, key):
        if key not in (request.headers.get("api-key"), bearer_token(request)):
            raise self.error(401, "Access denied due to invalid subscription key or wrong API endpoint.", "401")

    def unknown_model(self, name):
        return self.error(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")


class AzureBatches(OpenAIBatches):
    """Azure's batches. An uploaded file is pending, and cannot be used, until the client has polled it."""

    root = "/openai/v1"

    def __init__(self, batches):
        super().__init__(batches)
        self.pending_file_ids = set()

    async def upload(self, request, form):
        file = self.store_upload(request, form)
        self.pending_file_ids.add(file.id)
        return file_object(file) | {"status": "pending"}

    async def get_file(self, request, body):
        self.pending_file_ids.discard(request.match_info["id"])
        return await super().get_file(request, body)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        if body["input_file_id"] in self.pending_file_ids or body["endpoint"] != "/chat/completions":
            raise self.violation("The file is not processed, or the endpoint is wrong.")

        file = self.batches.find_file(body["input_file_id"])
        batch = self.submit(file, body | {"endpoint": CHAT_ENDPOINT})

        # A full queue is an error at once. Source: the guide to batches, "Queueing batch jobs".
        if "token_limit_exceeded" in str(batch.details.get("errors")):
            self.batches.batches.remove(batch)
            limit = f"{self.account.rules.queue_tokens / 1000:.0f}K"
            message = f"The number of enqueued tokens has surpassed the configured limit of {limit} for the deployment."
            raise ApiError(400, {"error": {"code": "token_limit_exceeded", "message": message}})
        return new_batch_object(batch)
