"""What the direct client does with certificates, proxies, headers and requests it gives up."""

import asyncio
import ssl

import pytest
import trustme

from evalrail.errors import InputError
from evalrail.models import loop
from evalrail.models.failure import Failure
from evalrail.models.posting import Poster
from tests.provider import Provider
from tests.servers import free_port, wait_until


def post(url, headers=None, timeout=30):
    poster = Poster("m", url, headers or {}, timeout)
    return loop.start(asyncio.wait_for(poster.post("{}"), timeout)).result()


def test_a_private_authority_is_trusted_only_once_it_is_named(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Provider(tls=context)
    server.on("/ask", {"said": "hello"})
    url = f"https://127.0.0.1:{server.port}/ask"

    with pytest.raises(Failure, match="invalid peer certificate"):
        post(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert "hello" in post(url)
    server.close()


def test_the_environments_proxy_is_used_unless_the_host_is_exempt(provider, monkeypatch):
    provider.on("/ask", {"said": "by proxy"})
    for name, value in (("HTTP_PROXY", provider.root), ("NO_PROXY", "")):
        monkeypatch.setenv(name, value)
        monkeypatch.delenv(name.lower(), raising=False)
    url = f"http://127.0.0.1:{free_port()}/ask?key=hidden"

    assert "by proxy" in post(url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(Failure, match="Connection refused") as failure:
        post(url)
    assert "hidden" not in str(failure.value)


def test_a_request_that_timed_out_is_hung_up(provider):
    provider.on("/ask", lambda _: asyncio.sleep(600))

    with pytest.raises(TimeoutError):
        post(f"{provider.root}/ask", timeout=0.3)

    wait_until(lambda: provider.requests and not provider.in_flight, 20)


def test_a_header_replaces_ours_whatever_its_case(provider):
    provider.on("/ask", {})

    post(f"{provider.root}/ask", {"Authorization": "a", "authorization": "b", "user-agent": "c"})

    sent = provider.requests[0].headers
    assert (sent.getall("Authorization"), sent.getall("User-Agent")) == (["b"], ["c"])


@pytest.mark.parametrize(
    ("url", "headers", "cause"),
    [
        ("http://127.0.0.1/", {"X Key": "hidden"}, "header key"),
        ("http://127.0.0.1/", {"X-Key": "hidden\nmore"}, "header value"),
        ("http://u:hidden@local host/", {}, "domain"),
    ],
)
def test_what_cannot_be_sent_is_named_without_its_value(url, headers, cause):
    with pytest.raises(InputError, match=cause) as error:
        Poster("m", url, headers, 30)

    assert "hidden" not in str(error.value)
