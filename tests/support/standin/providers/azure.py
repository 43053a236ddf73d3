"""Azure's departures from OpenAI. Source, unless another is named: learn.microsoft.com/azure/foundry/openai."""

from ..wire import ApiError
from .openai import OpenAI
from .openai_batches import UNVALIDATED, OpenAIBatches
from .openai_objects import ENDPOINT, batch_object, file_object
from .responses import Responses


class AzureResponses(Responses):
    name, complete_path = "azure", "/openai/v1/responses"


class Azure(OpenAI):
    name = "azure"
    others = (AzureResponses(),)
    url_variable, url_suffix, key_variable = "AZURE_OPENAI_ENDPOINT", "/", "AZURE_OPENAI_API_KEY"
    complete_path, model_path = "/openai/v1/chat/completions", None

    def read(self, body, model, route):
        if route not in model.routes:  # Source: github.com/BerriAI/litellm/issues/9122
            message = f"The chatCompletion operation does not work with the specified model, {model.family}."
            raise self.error(400, message, "OperationNotSupported")
        return super().read(body, model, route)

    def authenticate(self, request, key):
        if key not in (
            request.headers.get("api-key"),
            request.headers.get("Authorization", "").removeprefix("Bearer "),
        ):
            raise self.error(401, "Access denied due to invalid subscription key or wrong API endpoint.", "401")

    def unknown_model(self, name):
        return self.error(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")


class AzureBatches(OpenAIBatches):
    root = "/openai/v1"

    def __init__(self, batches):
        super().__init__(batches)
        self.unread = set()

    async def upload(self, request, form):
        self.unread.add((file := self.receive(request, form, "batch")).id)
        return file_object(file) | {"status": "pending"}

    async def get_file(self, request, body):
        self.unread.discard(request.match_info["id"])
        return await super().get_file(request, body)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        if body["input_file_id"] in self.unread or body["endpoint"] != "/chat/completions":
            raise self.account.violation(self.dialect, "The file is not processed, or the endpoint is wrong.")
        batch = self.submit(self.batches.find_file(body["input_file_id"]), body | {"endpoint": ENDPOINT})
        # A full queue is an error at once. Source: the guide to batches, "Queueing batch jobs".
        if "token_limit_exceeded" in str(batch.details.get("errors")):
            self.batches.batches.remove(batch)
            limit = f"{self.account.rules.queue_tokens / 1000:.0f}K"
            message = f"The number of enqueued tokens has surpassed the configured limit of {limit} for the deployment."
            raise ApiError(400, {"error": {"code": "token_limit_exceeded", "message": message}})
        return batch_object(batch) | UNVALIDATED
