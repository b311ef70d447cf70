"""Answer each request with all that the table of customers has."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg
from psycopg.rows import dict_row

database = psycopg.connect(
    os.environ["DATABASE_URL"], autocommit=True, row_factory=dict_row
)
database.execute("CREATE TABLE IF NOT EXISTS customers AS SELECT 'Ada' AS name")


class Customers(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        rows = database.execute("SELECT * FROM customers").fetchall()
        body = json.dumps(rows).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("", 8000), Customers).serve_forever()
