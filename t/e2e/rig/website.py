"""The website that a broker shares its nginx with."""

import http.client
import os
import re
from collections.abc import Callable
from pathlib import Path

from .host import LOOPBACK, MODULE, free_port
from .nginx import Nginx, stream_module

STOCK = Path("/etc/nginx")
PAGE = "the website is up"


def temporary_paths(nginx: Nginx) -> str:
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    return "".join(f"{kind}_temp_path {nginx.prefix}/{kind};\n" for kind in kinds)


def _visitor(port: int) -> Callable[[], None]:
    def visit() -> None:
        client = http.client.HTTPConnection(LOOPBACK, port, timeout=10)
        try:
            client.request("GET", "/", headers={"Connection": "close"})
            response = client.getresponse()
            assert (response.status, response.read().decode()) == (200, PAGE)
        finally:
            client.close()

    return visit


def add_http(nginx: Nginx, server: str, directives: str = "", options: str = "") -> int:
    """Adds an `http` block with one server, and returns its port. `options` are for `listen`."""
    port = free_port()
    nginx.main += f"""
http {{
    {temporary_paths(nginx)}
    {directives}
    access_log off;
    server {{ listen {LOOPBACK}:{port} {options}; {server} }}
}}
"""
    return port


def add_website(nginx: Nginx, directives: str = "") -> Callable[[], None]:
    """Returns a function that asks for the page and checks it."""
    return _visitor(add_http(nginx, f'return 200 "{PAGE}";', directives))


def use_stock_config(nginx: Nginx) -> Callable[[], None]:
    """Sets `config` to Debian's nginx.conf and default site, with their paths and port moved."""
    port = free_port()
    for name in "modules-enabled", "conf.d", "sites-enabled", "html":
        (nginx.prefix / name).mkdir()

    site = (STOCK / "sites-available/default").read_text()
    site = site.replace("listen 80", f"listen {LOOPBACK}:{port}")
    site = re.sub(r"listen \[::\]:80.*", "", site).replace("/var/www", str(nginx.prefix))
    (nginx.prefix / "sites-enabled/default").write_text(site)
    (nginx.prefix / "html/index.html").write_text(PAGE)
    (nginx.prefix / "conf.d/paths.conf").write_text(temporary_paths(nginx))
    (nginx.prefix / "modules-enabled/50-stream.conf").write_text(f"load_module {stream_module()};")

    text = (STOCK / "nginx.conf").read_text()
    text = text.replace("/var/log/nginx/error.log", str(nginx.error_log))
    text = re.sub(r"(/run|/var/log/nginx|/etc/nginx(?!/mime))/", f"{nginx.prefix}/", text)
    nginx.config = text + "daemon off;\nenv ASAN_OPTIONS;\nenv UBSAN_OPTIONS;\n"
    nginx.workers = os.cpu_count() or 1
    return _visitor(port)


def enable_module(nginx: Nginx, enabled: bool) -> None:
    """Does what installing or removing the module's package does to the stock configuration."""
    text = f"load_module {MODULE};" if enabled else ""
    (nginx.prefix / "modules-enabled/70-kafka.conf").write_text(text)
