"""Lists what becomes of each field in the body of an OpenAI request, and in the objects inside it.

A field that is not listed is refused by name. `message_forms/fields.py` explains the fates, and lists the fields of
messages.
"""

from ..message_forms.fields import CACHE_MARKS, field_rules
from ..sampling import SETTINGS

_SETTINGS = " ".join(SETTINGS)
_SETTINGS_FOR_SAMPLING = " ".join(SETTINGS.keys() - {"dimensions"})
_HOST_FIELDS = (
    "user safety_identifier metadata store service_tier priority "
    "prompt_cache_key prompt_cache_options prompt_cache_retention"
)
_STREAMING = "stream stream_options"

# The bodies of the four endpoints. Each also takes the settings that vLLM adds, such as `top_k`.
CHAT_BODY = field_rules(
    "",
    sent=f"messages response_format {_SETTINGS}",
    translated="model n logprobs max_completion_tokens functions function_call",
    for_host=_HOST_FIELDS,
    unsent=_STREAMING,
    refused="audio modalities moderation prediction web_search_options",
)
COMPLETIONS_BODY = field_rules(
    "",
    sent=f"prompt response_format {_SETTINGS}",
    translated="model n logprobs max_completion_tokens",
    for_host=_HOST_FIELDS,
    unsent=_STREAMING,
    refused="best_of echo suffix",
)
EMBEDDINGS_BODY = field_rules(
    "",
    sent="input dimensions",
    translated="model encoding_format",
    for_host=_HOST_FIELDS,
    unsent=f"{_SETTINGS_FOR_SAMPLING} {_STREAMING}",
)
RESPONSES_BODY = field_rules(
    "",
    sent=_SETTINGS,
    translated="model input instructions max_output_tokens include reasoning text",
    for_host=_HOST_FIELDS,
    unsent=f"{_STREAMING} background background_options",
    refused="access_programs context_management conversation image max_tool_calls moderation previous_response_id "
    "prompt storage_routing truncation",
)

# The objects inside a body. A chat's tools and its choice of a tool are not listed, because they are sent whole.
RESPONSE_FORMAT = field_rules("response_format.", sent="type json_schema")
SCHEMA_WRAPPER = field_rules("json_schema.", sent="name description strict schema", translated="type")
REASONING = field_rules("reasoning.", translated="effort summary generate_summary", refused="context experimental mode")
TEXT = field_rules("text.", translated="format verbosity")
FLAT_TOOL = field_rules(
    "tools.",
    sent="name description parameters strict async allowed_callers defer_loading output_schema",
    translated="type format",
)
FLAT_TOOL_CHOICE = field_rules("tool_choice.", translated="type name mode tools")

# The items of `input` on /v1/responses, and their parts.
MESSAGE_ITEM = field_rules("input.", translated="type role content", unsent="id status phase")
CALL_ITEM = field_rules(
    "input.",
    translated="type call_id name arguments input",
    unsent="id status parsed_arguments",
    refused="async caller namespace",
)
RESULT_ITEM = field_rules(
    "input.", translated="type call_id name output", unsent="id status", refused="caller namespace"
)
REASONING_ITEM = field_rules("input.", translated="type summary content", unsent="id status encrypted_content")
INPUT_IMAGE = field_rules("content.", translated="type image_url detail", unsent=CACHE_MARKS, refused="file_id")
