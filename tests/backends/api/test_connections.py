"""Wrong addresses, redirected downloads, keep-alive and certificate authorities. Every server is on loopback."""

import asyncio
import datetime
import ipaddress
import socket
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from commands import invoke, write_prompts
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hosted import BEDROCK, GEMINI, LUNA, PLAIN, assert_answered_once, hosted, run, short, statuses
from standin import Canned

from fanshot.engine import UsageError, run_prompts

# Source: github.com/lmstudio-ai/lmstudio-bug-tracker/issues/618
UNEXPECTED = Canned(200, {"error": "Unexpected endpoint or method. (POST /chat/completions)"})


@pytest.mark.parametrize(
    ("answer", "calls"),
    [
        (UNEXPECTED, 1),
        (Canned(405, {"detail": "Method Not Allowed"}), 1),
        (Canned(501, b"<html>Unsupported method ('POST')</html>"), 1),
        (Canned(200, b"<!doctype html><title>Chat</title>"), 3),
        (Canned(200, {"status": "ok"}), 3),
    ],
)
def test_an_address_with_no_such_api_is_refused_at_once(server, tmp_path, answer, calls):
    server.inject("complete", answer, times=10**6)
    prompts = write_prompts(tmp_path / "in.jsonl", "abc")
    with pytest.raises(UsageError, match=r"base.(URL|url)"):
        invoke("run", prompts, "--model", PLAIN, "--out", tmp_path / "run")
    assert len(server.calls) == calls


async def test_so_it_is_on_the_batch_route(server, tmp_path):
    server.inject("upload", UNEXPECTED, times=10**6)
    with pytest.raises(UsageError, match="/v1"):
        await run(tmp_path, PLAIN, short(3), route="batch")
    assert [call.step for call in server.calls].count("upload") == 1


async def test_a_web_page_after_real_replies_is_a_passing_fault(server, tmp_path):
    server.inject("complete", Canned(200, b"<html>Sign in to the network</html>"), skip=1, times=6)
    assert statuses(await run(tmp_path, PLAIN, short(2), concurrency=1)) == {"ok": 2}


@pytest.mark.parametrize("name", [LUNA, GEMINI])
async def test_results_at_another_origin_are_fetched_without_the_key(server, tmp_path, name):
    seen = []

    async def serve_results(request):
        seen.append((request.raw_path, str(dict(request.headers))))
        if len(seen) == 1:
            return web.Response(status=403, text="The signature has expired.")
        return web.Response(body=next(file.data for file in server.files.values() if file.generated))

    async with RawTestServer(serve_results) as storage:
        address = f"http://127.0.0.1:{storage.port}/results?signature=a%2Fb%7E"
        server.inject("download", Canned(302, b"", {"location": address}), times=2)
        model = hosted(name, route="batch", headers={"x-gateway": "opensesame"})
        await asyncio.to_thread(run_prompts, model, [f"Question {n}" for n in range(3)], out=tmp_path, max_tokens=8)
    assert_answered_once(tmp_path, server, short(3))
    assert [path for path, _ in seen] == ["/results?signature=a%2Fb%7E"] * 2
    assert not [headers for _, headers in seen if server.key in headers or "opensesame" in headers]


async def test_a_silent_connection_is_kept_alive(server, monkeypatch):
    options, connect = [], socket.socket.connect

    def note_options(connection, address):
        is_on = connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        options.append((is_on, connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)))
        connect(connection, address)

    monkeypatch.setattr(socket.socket, "connect", note_options)
    backend = hosted(LUNA)
    await backend.start()
    await backend.remote.http.get("/batches")
    await backend.close()
    assert options == [(1, 60)]


def self_signed(path):
    """Write a certificate for the loopback address, with its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "A company's proxy")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


async def test_bedrock_trusts_the_authorities_in_aws_ca_bundle(server, tmp_path, monkeypatch):
    async def converse(request):
        message = {"content": [{"text": "Yes"}]}
        usage = {"inputTokens": 7, "outputTokens": 1}
        return web.json_response({"output": {"message": message}, "stopReason": "end_turn", "usage": usage})

    bundle = self_signed(tmp_path / "proxy.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(bundle)
    proxy = RawTestServer(converse)
    await proxy.start_server(ssl=tls)
    async with proxy:
        address = f"https://127.0.0.1:{proxy.port}"
        monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
        with pytest.raises(UsageError, match="Cannot reach"):
            await run(tmp_path / "run", BEDROCK, short(1), base_url=address)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent.pem"))
        with pytest.raises(UsageError, match="AWS_CA_BUNDLE names"):
            await run(tmp_path / "run", BEDROCK, short(1), base_url=address)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
        assert statuses(await run(tmp_path / "run", BEDROCK, short(1), base_url=address)) == {"ok": 1}
