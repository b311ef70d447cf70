"""A web server for the guest: server.py PORT [PEM]. It listens only on localhost."""

import base64
import hashlib
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.headers.get("Upgrade") == "websocket":
            self.echo_websocket()
        elif self.path == "/stream":
            self.stream()
        elif self.path.startswith("/locked.git"):
            self.reply(401, b"", {"WWW-Authenticate": "Basic"})
        else:
            if self.path == "/release":
                released.release()
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.reply(200, json.dumps({"path": self.path, **headers}).encode(), {})

    def do_POST(self) -> None:
        self.reply(200, self.rfile.read(int(self.headers["Content-Length"])), {})

    def reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self) -> None:
        """Sends its second line only after /release, so a proxy that buffers hangs."""
        self.send_response(200)
        self.send_header("Content-Length", "13")
        self.end_headers()
        self.wfile.write(b"first\n")
        released.acquire()
        self.wfile.write(b"second\n")

    def echo_websocket(self) -> None:
        """Echoes short frames until the closing one."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        while not self.close_connection:
            kind, length = self.rfile.read(2)
            mask, data = self.rfile.read(4), self.rfile.read(length & 0x7F)
            data = bytes(byte ^ mask[i % 4] for i, byte in enumerate(data))
            self.wfile.write(bytes([kind, len(data)]) + data)
            self.close_connection = kind & 0xF == 8

    def log_message(self, format: str, *args: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
