"""A server for a guest: it shows what it was asked, redirects, and echoes one WebSocket message."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.headers.get("Upgrade") == "websocket":
            self.echo()
            return
        self.send_response(307)
        self.send_header("Location", "/v1/secrets")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_PATCH(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        seen = {"path": self.path, "headers": str(self.headers), "body": body}
        reply = json.dumps(seen).encode()
        self.send_response(202)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def echo(self) -> None:
        key = self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        kind, masked_length, *mask = self.rfile.read(6)
        data = self.rfile.read(masked_length & 0x7F)
        plain = [byte ^ mask[i % 4] for i, byte in enumerate(data)]
        self.wfile.write(bytes([kind, len(plain), *plain]))
        self.close_connection = True


server = ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
server.serve_forever()
