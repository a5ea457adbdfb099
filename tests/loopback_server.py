"""An HTTP server on loopback that serves one file, after a scripted sequence of faults."""

import http.server
import ssl
import subprocess
import threading
from contextlib import contextmanager

COMMIT = "a" * 40


class FileHandler(http.server.BaseHTTPRequestHandler):
    """A fault is a status code, "disconnect" before the headers, "cut" in the body, "page" or "ignore range"."""

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.headers))
        faults = server.faults.get(self.command, [])
        fault = faults.pop(0) if faults else None
        if fault == "disconnect":
            return
        start = 0 if fault == "ignore range" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        status, body = 206 if start else 200, server.content[start:]
        headers = {"ETag": '"1"', "X-Repo-Commit": COMMIT}
        if isinstance(fault, int):
            status, body, headers = fault, b"", server.error_headers
        elif fault == "page":
            status, body, headers = 200, b"<html>Log in</html>", {"Content-Type": "text/html"}
        elif not body:
            status = 416
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve_file(content, certificate_directory=None):
    """Yields the server. With `certificate_directory` it uses TLS, with a new `certificate.pem` there."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.content, server.faults, server.requests, server.error_headers = content, {}, [], {}
        server.url = f"{'https' if certificate_directory else 'http'}://127.0.0.1:{server.server_port}"
        if certificate_directory:
            command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=test"
            command += " -addext subjectAltName=IP:127.0.0.1"
            subprocess.run(command.split(), cwd=certificate_directory, check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_directory / "certificate.pem", certificate_directory / "key.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
