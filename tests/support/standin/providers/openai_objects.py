"""The objects that OpenAI's file and batch endpoints take and return."""

from ..wire import DAY, ApiError, new_id, whole_seconds

CHAT_ENDPOINT = "/v1/chat/completions"
BATCH_ENDPOINTS = (CHAT_ENDPOINT, "/v1/responses", "/v1/completions", "/v1/embeddings")
LINE_SHAPE = {"custom_id": str, "method": str, "url": str, "body": dict}


def batch_error(code, message, line=None):
    return {"code": code, "message": message, "param": None, "line": line}


def line_flaw(lines, endpoint):
    """Return the error for the first thing in an input file that fails the whole batch, or None."""
    if not lines:
        return batch_error("empty_file", "The input file is empty.")

    seen_ids = set()
    for number, line in enumerate(lines, 1):
        if not line:
            return batch_error("invalid_json_line", "This line is not parseable as valid JSON.", number)

        shape = {name: type(value) for name, value in line.items()}
        if shape != LINE_SHAPE or line["method"] != "POST":
            message = "A line needs a custom_id, the method POST, a url and a body."
            return batch_error("invalid_request", message, number)
        if line["url"] != endpoint or endpoint not in BATCH_ENDPOINTS:
            return batch_error("invalid_url", "The URL of this request does not match the batch endpoint.", number)
        if line["custom_id"] in seen_ids:
            return batch_error("duplicate_custom_id", "The custom_id of this request is a duplicate.", number)
        if line["body"].get("model") != lines[0]["body"].get("model"):
            return batch_error("mismatched_model", "Each batch must contain requests for a single model.", number)
        seen_ids.add(line["custom_id"])
    return None


def result_line(key, result, outcome):
    """Return the line of a result file for a reply, an `ApiError`, or None where the request never ran."""
    line = {"id": new_id("batch_req_"), "custom_id": key, "response": None, "error": None}
    if result is None:
        line["error"] = {"code": f"batch_{outcome}", "message": f"The batch {outcome} before this request ran."}
    elif isinstance(result, ApiError):
        line["response"] = {"status_code": result.status, "request_id": new_id("req_"), "body": result.body}
    else:
        line["response"] = {"status_code": 200, "request_id": new_id("req_"), "body": result}
    return line


def purpose_of(file):
    if file.generated:
        return "batch_output"
    return "batch"


def file_object(file):
    return {
        "id": file.id,
        "object": "file",
        "bytes": len(file.data),
        "created_at": int(file.created_at),
        "expires_at": int(file.created_at) + 30 * DAY,
        "filename": file.name,
        "purpose": purpose_of(file),
        "status": "processed",
    }


def batch_status(batch):
    if batch.outcome:
        return batch.outcome
    if batch.cancelled_at:
        return "cancelling"
    return "in_progress"


def batch_object(batch):
    counts = {"total": batch.size, "completed": batch.successes, "failed": len(batch.results) - batch.successes}
    if batch.outcome == "failed":
        counts["total"] = 0

    shown = {
        "id": batch.id,
        "object": "batch",
        "completion_window": "24h",
        "status": batch_status(batch),
        "created_at": int(batch.created_at),
        "expires_at": int(batch.created_at) + DAY,
        "cancelling_at": whole_seconds(batch.cancelled_at),
        "request_counts": counts,
        "errors": None,
        "output_file_id": None,
        "error_file_id": None,
        **batch.details,
    }
    if batch.outcome:
        shown[f"{batch.outcome}_at"] = int(batch.ended_at)
    return shown


def new_batch_object(batch):
    """Return a batch as the reply to its creation shows it, which is before its file has been read."""
    return batch_object(batch) | {
        "status": "validating",
        "request_counts": {"total": 0, "completed": 0, "failed": 0},
        "errors": None,
        "failed_at": None,
    }


def list_object(page, show):
    """Return a `Page` as a list object, with `show` to turn each item into JSON."""
    return {
        "object": "list",
        "data": [show(item) for item in page.items],
        "first_id": page.first_id,
        "last_id": page.last_id,
        "has_more": page.has_more,
    }
