"""Gemini's files, and the resumable protocol that uploads them."""

from dataclasses import dataclass, field

from aiohttp import web

from ..batches import File
from ..wire import DAY, Route, json_response, new_id, rfc3339, take_page
from .gemini import ROOT, without_empty

MAX_BYTES = 2_000_000_000
MAX_PAGE_SIZE = 100


@dataclass
class Upload:
    """An upload, which may arrive in several chunks. It has a `file` once it is complete."""

    name: str
    declared_bytes: int | None = None
    data: bytearray = field(default_factory=bytearray)
    file: File | None = None


class GeminiFiles:
    """The endpoints for files."""

    def __init__(self, batches):
        self.batches = batches
        self.account = batches.account
        self.dialect = batches.dialect
        self.uploads = {}

    def routes(self):
        return [
            Route("POST", f"/upload{ROOT}/files", "upload", self.upload, needs_key=False),
            Route("GET", ROOT + "/files", "files", self.list_files),
            Route("GET", ROOT + "/files/{id}:download", "download", self.redirect, takes_faults=False),
            Route("GET", "/download" + ROOT + "/files/{id}:download", "download", self.download),
            Route("GET", ROOT + "/files/{id}", "files", self.get),
            Route("DELETE", ROOT + "/files/{id}", "delete", self.delete),
        ]

    async def upload(self, request, body):
        """Start, continue or query an upload. Starting takes the key. After that, the upload's URL is enough."""
        command_header = request.headers.get("X-Goog-Upload-Command", "")
        commands = {command.strip() for command in command_header.split(",")}
        if "upload_id" not in request.query:
            self.dialect.authenticate(request, self.account.key)
            return self.start(request, commands, self.dialect.normalize(body or {}))

        upload = self.uploads.get(request.query["upload_id"])
        if not upload:
            raise self.dialect.error(404, "The upload was not found.")
        if commands != {"query"}:
            self.append(upload, commands, request.headers.get("X-Goog-Upload-Offset"), await request.read())

        if upload.file:
            return json_response({"file": file_object(upload.file, request)}, headers={"X-Goog-Upload-Status": "final"})
        progress = {"X-Goog-Upload-Status": "active", "X-Goog-Upload-Size-Received": str(len(upload.data))}
        return web.Response(headers=progress)

    def start(self, request, commands, body):
        if commands != {"start"} or request.headers.get("X-Goog-Upload-Protocol") != "resumable":
            raise self.account.violation(self.dialect, "An upload begins with the resumable protocol's start command.")

        upload = Upload(body.get("file", {}).get("displayName"))
        declared_bytes = request.headers.get("X-Goog-Upload-Header-Content-Length", "")
        if declared_bytes.isdigit():
            upload.declared_bytes = int(declared_bytes)

        upload_id = new_id()
        self.uploads[upload_id] = upload
        url = request.url.with_query(upload_id=upload_id, upload_protocol="resumable")
        return web.Response(headers={"X-Goog-Upload-URL": str(url), "X-Goog-Upload-Status": "active"})

    def append(self, upload, commands, offset, chunk):
        if upload.file:
            raise self.dialect.error(400, "Upload has already been terminated.")
        if not commands <= {"upload", "finalize"} or offset != str(len(upload.data)):
            raise self.account.violation(self.dialect, f"Expected an upload command at offset {len(upload.data)}.")

        upload.data += chunk
        max_bytes = self.account.rules.batch_bytes or MAX_BYTES
        if len(upload.data) > max_bytes:
            raise self.dialect.error(400, f"The file is larger than the limit of {max_bytes} bytes.")
        if "finalize" in commands:
            self.finalize(upload)

    def finalize(self, upload):
        if upload.declared_bytes not in (None, len(upload.data)):
            message = f"{upload.declared_bytes} bytes were declared, {len(upload.data)} sent."
            raise self.account.violation(self.dialect, message)
        upload.file = self.batches.add_file(f"files/{new_id()}", upload.name, bytes(upload.data))

    async def list_files(self, request, body):
        page = paginate(self.dialect, self.batches.own_files(), request.query, default_size=10)
        files = [file_object(file, request) for file in page.items]
        return without_empty({"files": files, "nextPageToken": page.next_cursor})

    async def get(self, request, body):
        return file_object(self.find(request), request)

    async def redirect(self, request, body):
        path = request.path.replace("/gemini/", "/gemini/download/", 1)
        return web.Response(status=302, headers={"Location": str(request.url.with_path(path, keep_query=True))})

    async def download(self, request, body):
        file = self.find(request)
        if not file.generated:
            raise self.dialect.error(400, "Only GENERATED files can be downloaded.")
        if request.query.get("alt") != "media":
            raise self.account.violation(self.dialect, "A download needs alt=media.")
        return self.batches.download(file.data)

    async def delete(self, request, body):
        del self.batches.files[self.find(request).id]
        return {}

    def find(self, request):
        return self.batches.find_file(f"files/{request.match_info['id']}")


def paginate(dialect, items, query, default_size):
    """Return the `Page` that a query asks for. Google shrinks a page size that is too large, where others refuse it."""
    size = query.get("pageSize", "0")
    if size.isdigit():
        size = min(int(size) or default_size, MAX_PAGE_SIZE)
    return take_page(dialect, items, query.get("pageToken"), size, MAX_PAGE_SIZE)


def file_object(file, request):
    root = f"{request.url.origin()}/gemini"
    source = "UPLOADED"
    download_uri = None
    if file.generated:
        source = "GENERATED"
        download_uri = f"{root}/download/v1beta/{file.id}:download?alt=media"

    return without_empty(
        {
            "name": file.id,
            "displayName": file.name,
            "mimeType": "application/jsonl",
            "sizeBytes": str(len(file.data)),
            "createTime": rfc3339(file.created_at),
            "expirationTime": rfc3339(file.created_at + 2 * DAY),
            "uri": f"{root}/v1beta/{file.id}",
            "downloadUri": download_uri,
            "state": "ACTIVE",
            "source": source,
        }
    )
